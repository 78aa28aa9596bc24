-- Format 3 of one lock's hash, whose key is in `history`. Formats 1 and 2 both say 1 there.
-- Each job has its ticks in `jobs`. `common_ticks` were claimed for no job by name, and count for all.
if redis.call('HGET', history, 'format') == '1' then
    local ticks, jobs = unpack(redis.call('HMGET', history, 'ticks', 'jobs'))
    local notes = jobs and jobs ~= '' and cjson.decode(jobs) or {}
    if notes.last_written == ticks then ticks = notes.unnamed_ticks end
    redis.call('HSET', history, 'format', 3, 'common_ticks', ticks or '', 'jobs', jobs or '')
    redis.call('HDEL', history, 'ticks', 'first_seen')
    redis.call('HINCRBY', history, 'revision', 1)
end
