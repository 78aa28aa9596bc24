use async_exec_runtime::scheduled;

#[scheduled(cron = "0 0 25 * * *")]
fn bad_field() {}

#[scheduled(cron = "*/5 * * * *")]
fn five_fields() {}

#[scheduled(cron = "0 0 0 30 2 *")]
fn never_fires() {}

#[scheduled(cron = "0 0 0 29 2 *", zone = "Europe/Berln")]
fn unknown_zone() {}

#[scheduled(fixed_rate = "5 bananas")]
fn bad_duration() {}

#[scheduled(fixed_delay = "0s")]
fn zero_duration() {}

#[scheduled(fixed_delay = "${poll.interval:soon}")]
fn bad_default() {}

#[scheduled(fixed_delay = "${poll.interval")]
fn open_placeholder() {}

#[scheduled(cron = "@daily", fixed_rate = "1h")]
fn two_triggers() {}

#[scheduled(fixedDelay = "1s")]
fn springs_spelling() {}

#[scheduled]
fn no_trigger() {}

#[scheduled("0 0 3 * * *")]
fn unnamed() {}

#[scheduled(fixed_rate = "1h", zone = "UTC")]
fn zone_without_cron() {}

#[scheduled(cron = "@daily", overlap = "wait")]
fn unknown_policy() {}

#[scheduled(cron = "@daily", lock = "nightly", overlap = "allow")]
fn lock_and_overlap() {}

fn main() {
    bad_field();
    five_fields();
    never_fires();
    unknown_zone();
    bad_duration();
    zero_duration();
    bad_default();
    open_placeholder();
    two_triggers();
    springs_spelling();
    no_trigger();
    unnamed();
    zone_without_cron();
    unknown_policy();
    lock_and_overlap();
}

#[async_exec_runtime::scheduled(fixed_rate = "1s", overlap = skip)]
fn unquoted() {}

#[async_trait::async_trait]
trait Sweep {
    async fn sweep(&self);
}

#[async_trait::async_trait]
#[async_exec_runtime::scheduled]
impl Sweep for u8 {
    #[scheduled(cron = "@daily")]
    async fn sweep(&self) {}
}
