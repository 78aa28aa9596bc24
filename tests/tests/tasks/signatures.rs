use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use async_exec_runtime::{TaskHandle, async_task, current_task, enable};
use async_exec_tests::Record;

fn executor() -> String {
    current_task().expect("inside a task").executor().to_owned()
}

#[tokio::test]
async fn each_kind_of_function_goes_to_its_built_in_executor() {
    #[async_task]
    fn plain() -> (String, String, String) {
        let thread = thread::current().name().unwrap().to_owned();
        (current_task().unwrap().name().to_owned(), executor(), thread)
    }
    #[async_task]
    async fn asynchronous() -> String {
        tokio::task::yield_now().await;
        executor()
    }
    let _runtime = enable().unwrap();
    assert_eq!(plain().await.unwrap(), ("plain".into(), "blocking".into(), "task-1".into()));
    assert_eq!(asynchronous().await.unwrap(), "tokio");
    assert!(current_task().is_none());
}

#[tokio::test]
async fn borrows_are_copied_for_the_task() {
    #[async_task]
    async fn describe<'a>(
        text: &'a str,
        list: &[u8],
        path: &Path,
        n: &u8,
        s: &'static str,
    ) -> String {
        format!("{text} {list:?} {} {n} {s}", path.display())
    }
    let _runtime = enable().unwrap();
    let handle = {
        let (text, list) = (String::from("a"), vec![1, 2]);
        describe(&text, &list, Path::new(&text), &list[1], "s")
    };
    assert_eq!(handle.await.unwrap(), "a [1, 2] a 2 s");
}

#[tokio::test]
async fn generics_impl_trait_and_patterns() {
    struct Point {
        x: u8,
        y: u8,
    }
    #[async_task]
    fn generic<T, const N: usize>(items: [T; N], glue: impl Display + Send + 'static) -> String
    where
        T: Display + Send + 'static,
    {
        items.map(|item| item.to_string()).join(&glue.to_string())
    }
    #[async_task]
    async fn opaque(count: u8) -> impl Iterator<Item = u8> + Send {
        0..count
    }
    #[async_task]
    async fn patterns((a, b): (u8, u8), Point { x, y }: Point, mut sum: u8, &z: &u8, _: u8) -> u8 {
        sum += a + b + x + y + z;
        sum
    }
    #[async_task]
    fn callback(f: impl Fn(&str) -> usize + Send + 'static, r#type: fn(&str) -> &str) -> usize {
        f(r#type(" abc "))
    }
    let _runtime = enable().unwrap();
    assert_eq!(generic([1, 2], '+').await.unwrap(), "1+2");
    assert_eq!(generic(["a"; 3], 0).await.unwrap(), "a0a0a");
    assert_eq!(opaque(4).await.unwrap().sum::<u8>(), 6);
    assert_eq!(patterns((1, 2), Point { x: 3, y: 4 }, 5, &6, 7).await.unwrap(), 21);
    assert_eq!(callback(str::len, str::trim).await.unwrap(), 3);
}

#[tokio::test]
async fn early_returns_and_question_marks_use_the_declared_type() {
    type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
    #[async_task]
    async fn parse(text: &str) -> Fallible<Box<dyn Display + Send>> {
        if text.is_empty() {
            return Ok(Box::new("nothing"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }
    let _runtime = enable().unwrap();
    assert_eq!(parse("").flatten().await.unwrap().to_string(), "nothing");
    assert_eq!(parse("7").await.unwrap().unwrap().to_string(), "7");
    assert!(parse("x").await.unwrap().is_err());
}

#[tokio::test]
async fn recursion() {
    #[async_task]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            return n;
        }
        let (a, b) = (fibonacci(n - 1), fibonacci(n - 2));
        a.await.unwrap() + b.await.unwrap()
    }
    #[async_task]
    fn factorial(n: u64) -> u64 {
        if n == 0 { 1 } else { n * factorial(n - 1).blocking_join().unwrap() }
    }
    let _runtime = enable().unwrap();
    assert_eq!(fibonacci(16).await.unwrap(), 987);
    assert_eq!(factorial(20).await.unwrap(), 2_432_902_008_176_640_000);
}

#[derive(Clone, Debug)]
struct Counter<T>(T);

fn double(n: u8) -> u8 {
    n * 2
}

impl Counter<u8> {
    #[async_task]
    fn by_value(mut self) -> Self {
        self.0 += 1;
        self
    }

    #[async_task]
    async fn by_arc(self: Arc<Self>) -> u8 {
        self.0
    }

    #[async_task]
    async fn by_borrowed_arc(self: &Arc<Self>) -> u8 {
        Arc::clone(self).by_arc().await.unwrap()
    }

    #[async_task]
    fn by_reference(&self) -> String {
        format!("{self:?} {{self}} {} {}", self::double(self.0), "self")
    }

    #[async_task]
    fn associated(n: u8) -> Self {
        Self(n)
    }

    fn sibling(&self) -> TaskHandle<String> {
        self.where_it_runs()
    }
}

impl<T: Clone + Send + Sync + 'static> Counter<T> {
    #[async_task]
    async fn where_it_runs(&self) -> String {
        executor()
    }
}

#[tokio::test]
async fn receivers() {
    let _runtime = enable().unwrap();
    assert_eq!(Counter(1).by_value().await.unwrap().0, 2);
    assert_eq!(Arc::new(Counter(3)).by_borrowed_arc().await.unwrap(), 3);
    assert_eq!(Counter(4).by_reference().await.unwrap(), "Counter(4) {self} 8 self");
    assert_eq!(Counter::associated(5).await.unwrap().0, 5);
    assert_eq!(Counter(6).sibling().await.unwrap(), "tokio");
}

trait Mailer: Send + Sync {
    #[async_task]
    async fn send(&self, to: &str) -> String;

    fn count(self: Arc<Self>) -> TaskHandle<u8>;

    #[async_task]
    fn provided(&self) -> String
    where
        Self: Clone + 'static,
    {
        self.send("default").blocking_join().unwrap()
    }
}

impl Mailer for Counter<u8> {
    #[async_task]
    async fn send(&self, to: &str) -> String {
        format!("{to} {} {}", self.0, executor())
    }

    #[async_task]
    fn count(self: Arc<Self>) -> u8 {
        self.0
    }
}

#[tokio::test]
async fn trait_impls_also_behind_dyn() {
    let _runtime = enable().unwrap();
    let mailer: Arc<dyn Mailer> = Arc::new(Counter(1));
    assert_eq!(mailer.send("a").await.unwrap(), "a 1 tokio");
    assert_eq!(mailer.count().await.unwrap(), 1);
    assert_eq!(Counter(2).provided().await.unwrap(), "default 2 tokio");
}

#[tokio::test]
async fn functions_made_by_a_macro() {
    macro_rules! task {
        ($name:ident($argument:ident: $ty:ty), $executor:literal, $body:block) => {
            #[async_task(executor = $executor)]
            fn $name($argument: $ty) -> String $body
        };
    }
    task!(made(text: &str), "tokio", { format!("{text} {}", executor()) });
    let _runtime = enable().unwrap();
    assert_eq!(made("on").await.unwrap(), "on tokio");
}

#[tokio::test]
async fn unused_arguments_drop_in_the_task_after_its_body() {
    struct Noisy(Record<String>);
    impl Drop for Noisy {
        fn drop(&mut self) {
            self.0.push(format!("dropped on {}", executor()));
        }
    }
    #[async_task]
    fn plain(_: Noisy, _guard: Noisy, (_, record): (Noisy, Record<String>)) {
        record.push("body".into());
    }
    #[async_task]
    async fn asynchronous(_: Noisy, _guard: Noisy, (_, record): (Noisy, Record<String>)) {
        record.push("body".into());
    }
    let _runtime = enable().unwrap();
    let record = Record::default();
    let noisy = || Noisy(record.clone());
    plain(noisy(), noisy(), (noisy(), record.clone())).await.unwrap();
    asynchronous(noisy(), noisy(), (noisy(), record.clone())).await.unwrap();
    let (blocking, tokio) = ("dropped on blocking", "dropped on tokio");
    assert_eq!(record.all(), ["body", blocking, blocking, blocking, "body", tokio, tokio, tokio]);
}

#[tokio::test]
async fn a_function_that_never_returns() {
    #[async_task]
    fn plain() -> ! {
        panic!("gone")
    }
    #[async_task]
    async fn endless() -> ! {
        loop {
            std::future::pending::<()>().await;
        }
    }
    let _runtime = async_exec_runtime::enable().unwrap();
    assert!(plain().await.unwrap_err().is_panic());
    let handle = endless();
    handle.cancel();
    assert!(handle.await.unwrap_err().is_cancelled());
}

#[tokio::test]
async fn an_expression_from_a_macro_keeps_its_grouping() {
    macro_rules! scaling {
        ($factor:expr, $negative:expr, $text:ty) => {
            #[async_task]
            #[deny(unused_parens)]
            fn scaled(value: u32, _label: $text) -> (u32, i32, &'static str) {
                let copy = $factor;
                (value * $factor + copy, $negative.abs(), stringify!($factor))
            }

            struct Scale;
            #[async_exec_runtime::scheduled]
            impl Scale {
                #[scheduled(cron = "-")]
                fn job() -> u32 {
                    10 * $factor
                }
            }
        };
    }
    scaling!(1 + 2, -4_i32, &str);
    let _runtime = async_exec_runtime::enable().unwrap();
    assert_eq!(scaled(10, "borrowed").await.unwrap(), (33, 4, "1 + 2"));
    assert_eq!(Scale::job(), 30);
}
