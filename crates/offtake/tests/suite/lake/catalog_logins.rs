//! Logins at a catalog, and the keys that it vends. A proxy before the real catalog checks them.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY, s3_keys};
use offtake_testkit::{Lake, Message, Process, free_port, wait_until};
use serde_json::json;

use super::credentials::temporary_keys;
use super::{Kind, Site};

fn with_login(login: &str) -> Site {
    let site = Site::quick(Kind::Iceberg, 1);
    site.edit(
        &format!("{}'", site.catalog.url),
        &format!("{}/v1/', {login}", site.catalog.url),
    );
    site.feed(1);
    site
}

#[test]
fn a_token_a_warehouse_and_the_catalog_s_prefix_are_used() {
    let site = with_login("token: the-token, warehouse: 'a b'");
    site.catalog
        .handle(|mut request, server| match request.line.as_str() {
            _ if request.header("authorization") != Some("Bearer the-token") => Message::answer(
                401,
                &json!({"error": {"message": request.header("authorization")}}).to_string(),
            ),
            "GET /v1/config?warehouse=a%20b" => {
                Message::answer(200, r#"{"defaults":{},"overrides":{"prefix":"ab"}}"#)
            }
            line => {
                let (method, rest) = line.split_once(" /v1/ab/")?;
                request.line = format!("{method} /v1/{rest}");
                server.send(&request)
            }
        });
    site.load();
    site.expect_each_once();
    site.edit("the-token", "another-token");
    let refused = site
        .run("run --until-end")
        .expect(1)
        .says("answers 401. Check the login");
    assert!(!refused.stderr.contains("another-token"));
}

#[test]
fn an_oauth_token_is_renewed_before_it_expires_and_after_it_is_revoked() {
    let site = with_login("client_id: me, client_secret: 'a&b', scope: 'PRINCIPAL_ROLE:ALL'");
    let issued = Arc::new(AtomicU32::new(0));
    let latest = issued.clone();
    site.catalog.handle(move |request, server| {
        let form = "grant_type=client_credentials&client_id=me&client_secret=a%26b&scope=PRINCIPAL_ROLE%3AALL";
        if request.line == "POST /v1/oauth/tokens" {
            let token = json!({"access_token": format!("t{}", latest.fetch_add(1, SeqCst) + 1), "expires_in": 2});
            return Message::answer(if request.text() == form { 200 } else { 401 }, &token.to_string());
        }
        match request.header("authorization") == Some(&format!("Bearer t{}", latest.load(SeqCst))) {
            true => server.send(&request),
            false => Message::answer(401, ""),
        }
    });
    let running = site.start_reading();
    site.under_load(|| {
        wait_until("the token was renewed", || issued.load(SeqCst) >= 3);
        issued.fetch_add(100, SeqCst);
    });
    site.feed(1);
    site.await_landed();
    assert!(!running.terminate().stderr.contains("waiting"));
    site.edit("a&b", "wrong");
    site.run("run --until-end")
        .expect(1)
        .says("Check `client_id`");
}

#[test]
fn an_untrusted_certificate_ends_the_run_under_any_login() {
    let site = with_login("token: t");
    let (folder, port) = (site.path("").display().to_string(), free_port());
    site.python(&format!(
        "
        import http.server, ssl, subprocess, threading
        request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=catalog -keyout key -out certificate'
        subprocess.run(['openssl', *request.split()], cwd='{folder}', check=True, capture_output=True)
        server = http.server.HTTPServer(('127.0.0.1', {port}), http.server.BaseHTTPRequestHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain('{folder}/certificate', '{folder}/key')
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()"
    ));
    site.edit(&site.catalog.url, &format!("https://127.0.0.1:{port}"));
    let refused = || site.run("run --until-end").expect(1).says("certificate");
    refused().says("cannot reach the catalog");
    site.edit("token: t", "client_id: me, client_secret: s");
    refused().says("cannot get a token");
}

#[test]
fn a_signature_without_credentials_ends_the_run() {
    let site = with_login("sigv4: {service: glue, region: eu-west-1}");
    site.edit(
        &s3_keys(&site.store.url),
        &format!("s3: {{endpoint: '{}'}}", site.store.url),
    );
    std::fs::write(site.path("config"), "[default]\ncredential_process = false").unwrap();
    let mut run = site.command("run --until-end");
    Process::start(run.env("AWS_CONFIG_FILE", site.path("config")))
        .wait()
        .expect(1)
        .says("the `credential_process` of AWS profile `default` has failed");
}

#[test]
fn each_signature_is_the_one_that_aws_s_own_signer_makes() {
    let site = with_login("sigv4: {service: glue, region: eu-west-1}");
    site.edit(&format!("table: {}", site.topic), "table: outer.inner");
    let requests = Arc::<Mutex<Vec<_>>>::default();
    let seen = requests.clone();
    site.catalog.handle(move |request, server| {
        seen.lock()
            .unwrap()
            .push(json!([request.line, request.headers, request.text()]));
        server.send(&request)
    });
    site.load();
    std::fs::write(
        site.path("requests.json"),
        json!(*requests.lock().unwrap()).to_string(),
    )
    .unwrap();
    let verdicts = site.python(&format!(
        "
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
        signer, verdicts = SigV4Auth(Credentials('{ACCESS_KEY}', '{SECRET_KEY}'), 'glue', 'eu-west-1'), set()
        for line, headers, body in json.loads(content('{}')):
            (method, path), headers = line.split(), dict(headers)
            signed = headers['authorization'].split('SignedHeaders=')[1].split(',')[0].split(';')
            request = AWSRequest(method, 'http://' + headers['host'] + path, {{name: headers[name] for name in signed}}, body)
            request.context['timestamp'] = headers['x-amz-date']
            signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
            is_of_body = signer.payload(request) == headers['x-amz-content-sha256']
            verdicts.add((method, is_of_body and headers['authorization'].endswith(signature)))
        print(sorted(verdicts))",
        site.path("requests.json").display()
    ));
    assert_eq!(verdicts, ["[('GET', True), ('POST', True)]"]);
    assert_eq!(
        Lake::shared()
            .rows(&format!("outer.inner.{}", site.topic))
            .len(),
        1
    );
}

#[test]
fn vended_keys_are_used_and_renewed_when_they_expire() {
    let site = Site::new(Kind::Iceberg, 1, "commit_every: 1s, s3: {}");
    let keys = Arc::new(Mutex::new(temporary_keys(&site)));
    let (vended, valid, store) = (keys.clone(), keys.clone(), site.store.url.clone());
    site.catalog.handle(move |request, server| {
        let mut response = server.send(&request)?;
        if response.text().contains("\"metadata-location\"") && request.header("x-iceberg-access-delegation") == Some("vended-credentials") {
            let (mut table, keys) = (crate::scene::json(&response.text()), vended.lock().unwrap());
            table["config"] = json!({"s3.endpoint": store, "client.region": "us-east-1"});
            let config = json!({"s3.access-key-id": keys["AccessKeyId"], "s3.secret-access-key": keys["SecretAccessKey"], "s3.session-token": keys["SessionToken"]});
            let other = json!({"s3.access-key-id": "other", "s3.secret-access-key": "other"});
            table["storage-credentials"] = json!([{"prefix": "s3://lake/warehouse", "config": config}, {"prefix": "s3://lake/warehouse/elsewhere", "config": other}]);
            response.body = table.to_string().into();
        }
        Some(response)
    });
    site.store.handle(move |request, server| {
        let is_valid = request.header("x-amz-security-token")
            == valid.lock().unwrap()["SessionToken"].as_str();
        match is_valid {
            true => server.send(&request),
            false => Message::answer(400, "<Error><Code>ExpiredToken</Code></Error>"),
        }
    });
    let running = site.start_reading();
    for _ in 0..3 {
        site.under_load(|| {
            let next = temporary_keys(&site);
            std::thread::sleep(std::time::Duration::from_millis(700));
            *keys.lock().unwrap() = next;
        });
        site.await_landed();
    }
    running.terminate();
    site.expect_each_once();
}
