//! The page of `pfpipe serve`, in headless Chromium. Its screenshots are left in `target/tmp`.

use base64::Engine;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::counts::job;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=\"document.title='owned'\"><b>bold</b>";

struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    fn start() -> Self {
        let port = free_port();
        let driver = Process::spawn(tools::command("chromedriver").arg(format!("--port={port}")));
        eventually("the driver answers", || http::get(port, "/status").0 == 200);
        let mut arguments =
            vec!["--headless", "--window-size=1040,760", "--disable-background-networking", "--no-proxy-server"];
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1");
        // SAFETY: it takes no arguments. Chromium's sandbox refuses to run as root.
        arguments.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let mut browser = Self { port, session: "/session".into(), _driver: driver };
        let session =
            browser.post("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let (status, answer) = http::request(method, self.port, &format!("{}{path}", self.session), &[], body);
        assert_eq!(status, 200, "{answer}");
        answer.parse::<Value>().unwrap()["value"].take()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, &body.to_string())
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        self.post(
            &format!("/element/{}/{action}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap()),
            body,
        );
    }

    fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent)";
        serde_json::from_value(self.post("/execute/sync", json!({"script": script, "args": [selector]}))).unwrap()
    }

    fn screenshot(&self, name: &str) {
        let image =
            base64::engine::general_purpose::STANDARD.decode(self.call("GET", "/screenshot", "").as_str().unwrap());
        std::fs::write(format!("{}/{name}", env!("CARGO_TARGET_TMPDIR")), image.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request("DELETE", self.port, &self.session, &[], "");
    }
}

#[test]
fn it_shows_a_total_a_chart_and_top_values_as_text_and_refreshes() {
    let (redis, port, mut random) = (Redis::start(), free_port(), fastrand::Rng::with_seed(1));
    let counter = "{name: visitors, element: user, by: [country], time: ts, every: [day, week, month]}";
    let view = |days: i64, user: u32, country: &str| json!({"ts": (Timestamp::now() - (24 * days).hours()).to_string(), "user": user, "country": country});
    let views = (0..120_000).filter_map(|_| {
        let (days, user) = (random.i64(..30).rem_euclid(30), random.u32(..60_000));
        let country = ["US", "IN", "BR", "DE", "JP", "GB", "FR", "MX"][((user % 100).pow(2) / 1250) as usize];
        (random.i64(0..100) > days + if days % 7 < 2 { 25 } else { 0 }).then(|| view(days, user, country))
    });
    let site = job(redis.port, counter, views).with_variable("PFPIPE_TOKEN", "t0ken");
    site.run(&[]).exits(0);
    let server = site.spawn("serve", &[&format!("--listen=127.0.0.1:{port}")]);
    server.wait_for_log("listening");

    let browser = Browser::start();
    browser.post("/url", json!({"url": format!("http://127.0.0.1:{port}/")}));
    eventually("it asks for the token", || browser.texts("#error") == ["Enter the token."]);
    browser.act("#token", "value", json!({"text": "t0ken\n"}));
    let shows = |last: &str, bars: usize| {
        let total = site.command("count", &["--last", last, "--json"]).rows()[0]["total"].to_string();
        eventually("it shows the total", || {
            browser.texts("#total")[0].replace(',', "") == total && browser.texts("#chart rect").len() == bars
        });
    };
    shows("7d", 7);
    browser.act("#range option[value='30d']", "click", json!({}));
    shows("30d", 30);
    browser.screenshot("page.png");

    job(redis.port, counter, (100_000..130_000).map(|user| view(0, user, MARKUP))).run(&[]).exits(0);
    shows("30d", 30);
    assert_eq!(browser.texts("#top td")[0], MARKUP);
    assert!(browser.texts("#top img, #top b").is_empty());
    assert_eq!(browser.texts("head title"), ["site"]);
    browser.screenshot("page-with-markup.png");
}
