//! The Lua scripts, each of which is one atomic step.

/// Begins every script. Times are built as text, since Lua would print them rounded.
pub(super) const PRELUDE: &str = "
    local lease, history, runs, time = KEYS[1], KEYS[2], KEYS[3], redis.call('TIME')
    local now = time[1] .. string.format('%06d', time[2])";

pub(super) const READ: &str = concat!(
    "\n",
    include_str!("../../migrations/redis/0003_common_ticks.lua"),
    "if redis.call('EXISTS', history) == 0 then
        redis.call('HSET', history, 'format', ARGV[1], 'revision', 0, 'common_ticks', '', 'jobs', '')
    end
    return {now, redis.call('GET', lease), redis.call('PTTL', lease),
        redis.call('HMGET', history, 'format', 'revision', 'finished_at', 'common_ticks', 'jobs')}"
);

/// The arguments are the revision seen, the jobs and, to take the lease too, its token and length.
/// Then come any run's entry, and how many to keep.
pub(super) const WRITE: &str = "
    if redis.call('HGET', history, 'revision') ~= ARGV[1] then return 0 end
    if ARGV[3] then
        if not redis.call('SET', lease, ARGV[3], 'NX', 'PX', ARGV[4]) then return 0 end
        redis.call('HSET', history, 'locked_at', now)
    end
    if runs then
        redis.call('LPUSH', runs, now .. ' ' .. ARGV[5])
        redis.call('LTRIM', runs, 0, ARGV[6] - 1)
    end
    redis.call('HSET', history, 'jobs', ARGV[2])
    redis.call('HINCRBY', history, 'revision', 1)
    return 1";

pub(super) const RENEW: &str = "
    if redis.call('GET', lease) ~= ARGV[1] then return 0 end
    return redis.call('PEXPIRE', lease, ARGV[2])";

/// Arguments: token, least time held and, unless its run never began, the outcome of that.
pub(super) const RELEASE: &str = "
    for index, entry in ipairs(runs and redis.call('LRANGE', runs, 0, -1) or {}) do
        if string.find(entry, ARGV[1], 1, true) and not string.find(entry, '\\n', 1, true) then
            if ARGV[3] then
                redis.call('LSET', runs, index - 1, entry .. '\\n' .. now .. ' ' .. ARGV[3])
            else
                redis.call('LREM', runs, 1, entry)
            end
            break
        end
    end
    if redis.call('GET', lease) ~= ARGV[1] then return 0 end
    local locked_at = redis.call('HGET', history, 'locked_at')
    local left = 0
    if locked_at then
        redis.call('HSET', history, 'finished_at', now)
        redis.call('HINCRBY', history, 'revision', 1)
        left = math.ceil(ARGV[2] - math.max(now - locked_at, 0) / 1000)
    end
    if left > 0 then return redis.call('PEXPIRE', lease, string.format('%d', left)) end
    return redis.call('DEL', lease)";

/// The keys are the heartbeat, and who is up. The arguments are the replica, for how long it is
/// listed, and for how long after that as lost.
pub(super) const LIST_REPLICA: &str = "
    redis.call('HSET', KEYS[1], 'heard_at', now)
    redis.call('ZADD', KEYS[2], string.format('%d', now + ARGV[2]), ARGV[1])
    return redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', string.format('%d', now - ARGV[3]))";
pub(super) const LISTED_REPLICAS: &str =
    "return redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. now, '+inf')";
pub(super) const UNLISTED_REPLICAS: &str =
    "return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now)";
pub(super) const RESUME: &str = "
    if redis.call('SREM', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[2], ARGV[1], now) end";
