//! AWS's chain of credentials. Each issuer is a mock on loopback that hands out MinIO's own keys.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Exit, HttpProxy, Message, Process, wait_until};

use super::{Kind, Site};

fn site() -> Site {
    let site = Site::new(
        Kind::Bucket,
        1,
        "encoding: jsonl, roll: {every: 100ms}, s3: {}",
    );
    site.feed(1);
    site
}

fn start(site: &Site, words: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = site.command(words);
    command
        .env("AWS_ENDPOINT_URL", &site.store.url)
        .env("HOME", site.path(""));
    Process::start(command.envs(variables.iter().copied()))
}

fn load(site: &Site, variables: &[(&str, &str)]) -> Exit {
    start(site, "run --until-end --verbose", variables).wait()
}

fn write(site: &Site, name: &str, text: &str) {
    fs::create_dir_all(site.path(".aws")).unwrap();
    fs::write(site.path(".aws/new"), text).unwrap();
    fs::rename(site.path(".aws/new"), site.path(&format!(".aws/{name}"))).unwrap();
}

/// From MinIO's own STS.
pub(super) fn temporary_keys(site: &Site) -> serde_json::Value {
    let issued = site.python("print(exact(sts.assume_role(RoleArn='arn:aws:iam::1:role/test', RoleSessionName='test')['Credentials']))");
    crate::scene::json(&issued[0])
}

/// They are said to expire in two seconds.
fn expiring(keys: &serde_json::Value) -> String {
    let mut keys = keys.clone();
    keys["Token"] = keys
        .as_object_mut()
        .unwrap()
        .remove("SessionToken")
        .unwrap();
    keys["Expiration"] = format!(
        "{:.0}",
        jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2)
    )
    .into();
    keys.to_string()
}

#[test]
fn keys_come_from_the_environment_a_profile_or_its_process() {
    let site = site();
    load(&site, &[])
        .expect(2)
        .says("there are no AWS credentials");
    let keys = temporary_keys(&site);
    let [id, secret, token] =
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|it| keys[it].as_str().unwrap());
    load(
        &site,
        &[
            ("AWS_ACCESS_KEY_ID", id),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("AWS_SESSION_TOKEN", token),
        ],
    )
    .expect(0);

    write(&site, "keys.json", &keys.to_string());
    let process = format!("cat {}", site.path(".aws/keys.json").display());
    write(
        &site,
        "config",
        &format!(
            "[profile run]\ncredential_process = {process}\n[profile role]\nrole_arn = arn:aws:iam::1:role/a\n"
        ),
    );
    write(
        &site,
        "credentials",
        &format!(
            "# Mine\r\n[default]\r\naws_access_key_id={ACCESS_KEY}\r\nAWS_SECRET_ACCESS_KEY = {SECRET_KEY}\r\n"
        ),
    );
    for profile in ["", "run"] {
        site.feed(1);
        load(&site, &[("AWS_PROFILE", profile)]).expect(0);
    }
    site.expect_each_once();
    load(&site, &[("AWS_PROFILE", "role")])
        .expect(2)
        .says("has `role_arn`, which Offtake cannot follow");
    load(&site, &[("AWS_PROFILE", "other")])
        .expect(2)
        .says("AWS_PROFILE names `other`");
}

#[test]
fn keys_that_are_replaced_in_their_file_need_no_restart() {
    let site = site();
    let profile = |id: &str, secret: &str| {
        format!("[default]\naws_access_key_id={id}\naws_secret_access_key={secret}\n")
    };
    write(&site, "credentials", &profile(ACCESS_KEY, SECRET_KEY));
    let running = start(&site, "run", &[]);
    site.await_landed();
    write(&site, "credentials", &profile(ACCESS_KEY, "revoked-secret"));
    running.await_log("it answers 403 SignatureDoesNotMatch");
    site.feed(1);
    write(&site, "credentials", &profile(ACCESS_KEY, SECRET_KEY));
    site.await_landed();
    assert!(!running.terminate().stderr.contains("revoked-secret"));
}

#[test]
fn a_container_s_and_an_instance_s_keys_are_renewed_before_they_expire() {
    for is_instance in [false, true] {
        let site = site();
        let (keys, issued) = (temporary_keys(&site), Arc::new(AtomicU32::new(0)));
        let counted = issued.clone();
        let issuer = HttpProxy::mock(move |request| match request.line.as_str() {
            "PUT /latest/api/token" => Message::answer(200, "session"),
            "GET /latest/meta-data/iam/security-credentials/" => Message::answer(200, "role"),
            "GET /keys" if request.header("authorization") != Some("pod-token") => {
                Message::answer(401, "")
            }
            _ => {
                counted.fetch_add(1, SeqCst);
                Message::answer(200, &expiring(&keys))
            }
        });
        let of_container = format!("{}/keys", issuer.url);
        let variables = match is_instance {
            true => [
                ("AWS_EC2_METADATA_DISABLED", "false"),
                ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &issuer.url),
            ],
            false => [
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod-token"),
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &of_container),
            ],
        };
        let running = start(&site, "run", &variables);
        site.under_load(|| wait_until("the keys were renewed twice", || issued.load(SeqCst) >= 3));
        site.await_landed();
        assert!(!running.terminate().stderr.contains("waiting"));
    }
}

#[test]
fn a_web_identity_is_exchanged_over_tls_and_its_token_is_never_shown() {
    let site = site();
    let (keys, port) = (temporary_keys(&site), offtake_testkit::free_port());
    let folder = site.path("").display().to_string();
    write(&site, "token", "the-identity-token");
    site.python(&format!(
        "
        import http.server, ssl, subprocess, threading
        request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=sts -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate'
        subprocess.run(['openssl', *request.split()], cwd='{folder}', check=True, capture_output=True)
        fields = ''.join(f'<{{name}}>{{value}}</{{name}}>' for name, value in {keys}.items())
        class Sts(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                is_known = 'WebIdentityToken=the-identity-token' in self.path and 'role%2Fgood' in self.path
                body = f'<R><AssumeRoleWithWebIdentityResult><Credentials>{{fields}}</Credentials></AssumeRoleWithWebIdentityResult></R>'
                body = body if is_known else f'<Error><Code>AccessDenied</Code><Message>{{self.path}}</Message></Error>'
                self.send_response(200 if is_known else 403)
                self.send_header('content-length', len(body))
                self.end_headers()
                self.wfile.write(body.encode())
            def log_message(self, *_): pass
        server, context = http.server.HTTPServer(('127.0.0.1', {port}), Sts), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain('{folder}/certificate', '{folder}/key')
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()"
    ));
    let (endpoint, token, certificate) = (
        format!("https://127.0.0.1:{port}"),
        format!("{folder}/.aws/token"),
        format!("{folder}/certificate"),
    );
    let with = |role, certificate| {
        load(
            &site,
            &[
                ("AWS_ENDPOINT_URL_STS", &endpoint),
                ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
                ("AWS_ROLE_ARN", role),
                ("SSL_CERT_FILE", certificate),
            ],
        )
    };
    let untrusted = with("arn:aws:iam::1:role/good", "/dev/null")
        .expect(1)
        .says("certificate");
    let refused = with("arn:aws:iam::1:role/bad", &certificate)
        .expect(1)
        .says("STS gives no credentials");
    assert!(!(untrusted.stderr + &refused.stderr).contains("the-identity-token"));
    with("arn:aws:iam::1:role/good", &certificate).expect(0);
    site.expect_each_once();
}

#[test]
fn wrong_keys_or_a_missing_bucket_stop_the_start_and_show_no_secret() {
    let site = Site::quick(Kind::Bucket, 1);
    site.edit(SECRET_KEY, "a-wrong-secret");
    let refused = site
        .run("run --until-end --verbose")
        .expect(1)
        .says("403 SignatureDoesNotMatch. Check the credentials");
    let plan = site.run("check --json").expect(0);
    assert!(!(refused.stderr + &plan.stdout).contains("a-wrong-secret"));
    site.edit("a-wrong-secret", SECRET_KEY);
    site.edit("s3://lake", "s3://no-such-bucket");
    site.run("run --until-end")
        .expect(1)
        .says("NoSuchBucket. Create the bucket");
}
