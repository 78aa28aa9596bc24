#[async_exec_runtime::scheduled(cron = "@daily")]
fn report(month: u32) -> u32 {
    month
}

fn main() {
    report(1);
}
