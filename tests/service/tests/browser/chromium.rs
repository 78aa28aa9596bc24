//! Headless Chromium behind a blocking interface.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use async_exec_service_tests::wait_until;
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const ARGUMENTS: [&str; 10] = [
    "--headless=new",
    // Containers run as root, and have a small /dev/shm.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--hide-scrollbars",
    // Nothing but the test's own servers can be reached.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) struct Chromium {
    client: Client,
    tokio: Runtime,
    _driver: Driver,
}

impl Chromium {
    pub(crate) fn open(url: &str) -> Self {
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = Driver(driver.expect("these tests need `chromedriver` on PATH"));
        let mut lines =
            BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let started = lines.find(|line| line.contains("started successfully"));
        let started = started.expect("chromedriver did not start");
        let port = started.trim_end_matches('.').rsplit(' ').next().unwrap();

        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let capabilities = [("goog:chromeOptions".to_owned(), json!({ "args": ARGUMENTS }))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(capabilities.into_iter().collect());
        let client = tokio.block_on(builder.connect(&format!("http://127.0.0.1:{port}")));
        let client = client.expect("these tests need `chromium` on PATH");
        let chromium = Self { client, tokio, _driver: driver };
        chromium.set_screen(1280, 900);
        chromium.go_to(url);
        chromium
    }

    pub(crate) fn go_to(&self, url: &str) {
        self.tokio.block_on(self.client.goto(url)).unwrap();
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.tokio.block_on(self.client.execute(&format!("return {expression}"), vec![])).unwrap()
    }

    /// The rendered text of all that match.
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{all}.map((it) => it.innerText)"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&self, selector: &str, text: &str) {
        let shown = || self.texts(selector).iter().any(|shown| shown.contains(text));
        wait_until(&format!("`{text}` in `{selector}`"), shown);
    }

    /// Tries again if a refresh replaced the element between finding and clicking it.
    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        let click = || async { self.client.find(Locator::Css(selector)).await?.click().await };
        wait_until(&format!("a click on `{selector}`"), || self.tokio.block_on(click()).is_ok());
    }

    pub(crate) fn tap(&self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{element}.scrollIntoView({{ block: 'center' }})"));
        let place = self.evaluate(&format!("{element}.getBoundingClientRect().toJSON()"));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 12.0);
        for (kind, points) in [("touchStart", json!([{ "x": x, "y": y }])), ("touchEnd", json!([]))]
        {
            self.devtools(
                "Input.dispatchTouchEvent",
                json!({ "type": kind, "touchPoints": points }),
            );
        }
    }

    /// With the mouse staying where the element was, and `between` the two clicks.
    pub(crate) fn double_click(&self, selector: &str, between: impl FnOnce()) {
        let element = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{element}.scrollIntoView({{ block: 'center' }})"));
        let place = self.evaluate(&format!("{element}.getBoundingClientRect().toJSON()"));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 8.0);
        let click = |count: u8| {
            for kind in ["mousePressed", "mouseReleased"] {
                self.devtools(
                    "Input.dispatchMouseEvent",
                    json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": count }),
                );
            }
        };
        click(1);
        between();
        click(2);
    }

    /// Waits until the page has been brought up to date.
    pub(crate) fn wait_for_refresh(&self) {
        let before = self.texts("#clock");
        wait_until("a refresh", || self.texts("#clock") != before);
    }

    pub(crate) fn fill(&self, selector: &str, text: &str) {
        let field = self.tokio.block_on(self.client.find(Locator::Css(selector))).unwrap();
        self.tokio.block_on(field.clear()).unwrap();
        self.tokio.block_on(field.send_keys(text)).unwrap();
    }

    pub(crate) fn sign_in(&self) {
        self.fill("#token", async_exec_service_tests::TOKEN);
        self.press("Enter");
        self.wait_for_text("#notice", "Signed in");
    }

    /// Presses `Tab` or `Enter` wherever the focus is.
    pub(crate) fn press(&self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": key, "code": key, "windowsVirtualKeyCode": code, "text": text });
            self.devtools("Input.dispatchKeyEvent", event);
        }
    }

    pub(crate) fn type_text(&self, text: &str) {
        self.devtools("Input.insertText", json!({ "text": text }));
    }

    pub(crate) fn has_focus(&self, selector: &str) -> bool {
        self.evaluate(&format!("document.activeElement.matches({})", json!(selector))) == true
    }

    #[track_caller]
    pub(crate) fn tab_to(&self, selector: &str, most_presses: usize) {
        let is_reached = (0..most_presses).any(|_| {
            self.press("Tab");
            self.has_focus(selector)
        });
        assert!(is_reached, "`{selector}` is more than {most_presses} presses away");
    }

    /// Answers each question from now on, and keeps the last in `window.asked`.
    pub(crate) fn answer(&self, is_sure: bool) {
        self.evaluate(&format!(
            "window.confirm = (question) => (window.asked = question, {is_sure})"
        ));
    }

    pub(crate) fn top_of(&self, selector: &str) -> f64 {
        let top =
            format!("document.querySelector({}).getBoundingClientRect().top", json!(selector));
        self.evaluate(&top).as_f64().unwrap().round()
    }

    pub(crate) fn set_screen(&self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    pub(crate) fn prefer_dark(&self) {
        let features = json!([{"name": "prefers-color-scheme", "value": "dark"}]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    fn devtools(&self, command: &str, parameters: Value) {
        let command = DevTools(json!({ "cmd": command, "params": parameters }));
        self.tokio.block_on(self.client.issue_cmd(command)).unwrap();
    }

    /// Saves `target/tmp/<name>.png`, for a person to look at.
    pub(crate) fn screenshot(&self, name: &str) {
        let png = self.tokio.block_on(self.client.screenshot()).unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")), png)
            .unwrap();
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.tokio.block_on(self.client.clone().close());
    }
}

#[derive(Debug)]
struct DevTools(Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(
        &self,
        base: &url::Url,
        session: Option<&str>,
    ) -> Result<url::Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap()))
    }

    fn method_and_body(&self, _: &url::Url) -> (axum::http::Method, Option<String>) {
        (axum::http::Method::POST, Some(self.0.to_string()))
    }
}
