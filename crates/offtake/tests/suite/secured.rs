//! Apache Kafka behind TLS, SASL and ACLs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Exit, Kafka, Process, free_port, wait_until};
use tempfile::TempDir;

use crate::scene::{Scene, json, lines, offtake};

const CERTIFICATES: &str = r#"set -e
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt
for name in broker client; do
  openssl req -x509 $key -subj /CN=$name -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout $name.key -out $name.crt
done
cat broker.key broker.crt > broker.pem
openssl pkcs12 -export -in client.crt -inkey client.key -passout pass:s3cret -out client.p12
keytool -importcert -noprompt -file ca.crt -storetype JKS -storepass s3cret -keystore trust.jks
keytool -importkeystore -srckeystore client.p12 -srcstorepass s3cret -destkeystore client.jks -deststoretype JKS -deststorepass s3cret -srcalias 1 -destkeypass s3cret-of-key"#;

/// A new authority, and what a broker and its clients need under it.
pub fn make_certificates(folder: &Path) {
    let mut script = Command::new("sh");
    Process::start(script.args(["-c", CERTIFICATES]).current_dir(folder))
        .wait()
        .expect(0);
}

struct Secured {
    kafka: Kafka,
    folder: TempDir,
    /// Of the listeners for client certificates, for SASL, and with an address that leads nowhere.
    addresses: [String; 3],
    advertised: String,
}

static SECURED: LazyLock<Secured> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let [mutual, sasl, astray, advertised] = [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
    let (home, module) = (folder.path().display(), "org.apache.kafka.common.security");
    let listeners = format!("PLAINTEXT://$BROKERS,SSL://{mutual},SASL_SSL://{sasl}");
    let settings = format!(
        "listeners={listeners},ASTRAY://{astray},CONTROLLER://$CONTROLLER\nadvertised.listeners={listeners},ASTRAY://{advertised}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,ASTRAY:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
         ssl.keystore.type=PEM\nssl.keystore.location={home}/broker.pem\nssl.truststore.type=PEM\nssl.truststore.location={home}/ca.crt
         listener.name.sasl_ssl.scram-sha-512.connections.max.reauth.ms=2000
         ssl.client.auth=required\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
         listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_ada=\"s3cret\" user_guest=\"s3cret\";
         listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;
         listener.name.sasl_ssl.oauthbearer.sasl.jaas.config={module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS;User:ada;User:CN=client"
    );
    let kafka = Kafka::start(&settings, &["-Xmx384m", "-XX:TieredStopAtLevel=1"]);
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        administer(
            &kafka,
            "org.apache.kafka.tools.ConfigCommand",
            &format!(
                "--alter --entity-type users --entity-name ada --add-config {mechanism}=[password=s3cret]"
            ),
        );
    }
    Secured {
        kafka,
        folder,
        addresses: [mutual, sasl, astray],
        advertised,
    }
});

pub fn administer(kafka: &Kafka, class: &str, words: &str) {
    Process::start(
        Kafka::tool(class)
            .args(["--bootstrap-server", &kafka.brokers])
            .args(words.split(' ')),
    )
    .wait()
    .expect(0);
}

/// Gives an unsigned token for `ada` to the client `loader`.
fn token_endpoint() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            let head: String = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut form = [0; "grant_type=client_credentials".len()];
            std::io::Read::read_exact(&mut reader, &mut form).unwrap();
            let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let [header, claims] = [
                r#"{"alg":"none"}"#.to_owned(),
                format!(r#"{{"sub":"ada","iat":{},"exp":{}}}"#, now - 5, now + 600),
            ]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
            let (status, body) = match head.contains(&BASE64_STANDARD.encode("loader:s3cret"))
                && form == *b"grant_type=client_credentials"
            {
                true => (200, format!(r#"{{"access_token":"{header}.{claims}."}}"#)),
                false => (401, r#"{"error":"invalid_client"}"#.to_owned()),
            };
            write!(
                stream,
                "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    url
}

fn scene() -> Scene<'static> {
    scene_with(&[])
}

fn scene_with(topic_settings: &[(&str, &str)]) -> Scene<'static> {
    let scene = Scene::on(&SECURED.kafka, 1, topic_settings);
    for name in [
        "ca.crt",
        "client.crt",
        "client.key",
        "client.jks",
        "trust.jks",
    ] {
        fs::copy(SECURED.folder.path().join(name), scene.path(name)).unwrap();
    }
    scene
}

fn configure(scene: &Scene<'_>, listener: usize, properties: &str, rest: &str) {
    let brokers = &SECURED.addresses[listener];
    scene.file(&format!("name: $TOPIC\nsource: {{kind: kafka, brokers: '{brokers}', topics: [$TOPIC], group: $TOPIC, properties: {{{properties}}}}}\n{rest}"));
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    format!(
        "security.protocol: SASL_SSL, ssl.ca.location: ca.crt, sasl.mechanism: {mechanism}, sasl.username: {user}, sasl.password: {password}"
    )
}

#[track_caller]
fn discreet(exit: Exit) -> Exit {
    assert!(
        !exit.stderr.contains("s3cret") && !exit.stdout.contains("s3cret"),
        "{exit:?}"
    );
    exit
}

#[test]
fn each_way_to_log_in_copies_a_topic_and_a_wrong_secret_fails_at_once() {
    let scene = scene();
    let url = token_endpoint();
    let oauth = |secret: &str| {
        format!(
            "security.protocol: sasl_ssl, ssl.ca.location: ca.crt, sasl.mechanism: OAUTHBEARER, sasl.oauthbearer.method: oidc, sasl.oauthbearer.token.endpoint.url: '{url}', sasl.oauthbearer.client.id: loader, sasl.oauthbearer.client.secret: {secret}"
        )
    };
    let tls = "security.protocol: ssl, ssl.ca.location: ca.crt";
    let mut cases = vec![
        (
            0,
            format!("{tls}, ssl.certificate.location: client.crt, ssl.key.location: client.key"),
            tls.to_owned(),
            "ssl.certificate.location",
        ),
        (
            1,
            oauth("s3cret"),
            oauth("s3cret-but-wrong"),
            "invalid_client",
        ),
    ];
    cases.extend(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|name| {
        (
            1,
            login(name, "ada", "s3cret"),
            login(name, "ada", "s3cret-but-wrong"),
            "refuses the login",
        )
    }));
    for (listener, right, wrong, refusal) in &cases {
        scene.feed(1);
        configure(
            &scene,
            *listener,
            wrong,
            "sink: {kind: kafka, topic: $TOPIC-out}",
        );
        discreet(scene.run("run --verbose")).expect(1).says(refusal);
        configure(
            &scene,
            *listener,
            right,
            "sink: {kind: kafka, topic: $TOPIC-out}",
        );
        discreet(scene.run("run --until-end --verbose"))
            .expect(0)
            .says("1 row from 1 record");
    }
    assert_eq!(
        scene
            .kafka
            .records_held(&format!("{}-out", scene.topic), 0)
            .len(),
        cases.len()
    );
}

#[test]
fn javas_properties_log_in_from_a_pipeline_file() {
    let scene = scene();
    fs::write(scene.path("password"), "s3cret\n").unwrap();
    let trust = "ssl.truststore.location: trust.jks, ssl.truststore.type: JKS, ssl.truststore.password: s3cret, ssl.protocol: TLSv1.3, ssl.enabled.protocols: 'TLSv1.2,TLSv1.3', ssl.endpoint.identification.algorithm: ''";
    let module = "org.apache.kafka.common.security";
    let keys = "security.protocol: SSL, ssl.keystore.location: client.jks, ssl.keystore.password: s3cret, ssl.key.password: s3cret-of-key";
    let scram = format!(
        "security.protocol: SASL_SSL, sasl.mechanism: SCRAM-SHA-256, sasl.jaas.config: '{module}.scram.ScramLoginModule required username=\"ada\" password=\"${{file:password}}\";'"
    );
    let oauth = format!(
        "security.protocol: SASL_SSL, sasl.mechanism: OAUTHBEARER, sasl.login.callback.handler.class: {module}.oauthbearer.OAuthBearerLoginCallbackHandler, sasl.oauthbearer.token.endpoint.url: '{}', sasl.jaas.config: '{module}.oauthbearer.OAuthBearerLoginModule required clientId=\"loader\" clientSecret=\"s3cret\";'",
        token_endpoint()
    );
    let sink = "sink: {kind: kafka, topic: $TOPIC-out}";
    for (listener, login) in [(1, scram.as_str()), (1, &oauth), (0, keys)] {
        scene.feed(1);
        configure(&scene, listener, &format!("{trust}, {login}"), sink);
        let plan = json(&scene.run("check --json").expect(0).stdout);
        assert_eq!(plan["pipelines"][0]["client"], "native", "{plan}");
        discreet(scene.load()).says("1 row from 1 record");
    }
    scene.edit("s3cret-of-key", "s3cret");
    discreet(scene.run("run"))
        .expect(2)
        .says("Check `ssl.key.password`");
}

#[test]
fn a_login_that_runs_out_is_renewed_on_the_same_connection() {
    let scene = scene();
    configure(
        &scene,
        1,
        &login("SCRAM-SHA-512", "ada", "s3cret"),
        "sink: {kind: stdout}",
    );
    scene.edit("group: ", "client: native, group: ");
    let running = Process::start(&mut scene.command("run --verbose"));
    scene.under_load(|| {
        wait_until("it has logged in three more times", || {
            running.log().matches("logged in again").count() >= 3
        })
    });
    wait_until("all is read", || {
        running.output().lines().count() >= scene.total_sent()
    });
    let exit = discreet(running.terminate()).expect(0);
    assert_eq!(scene.judge(&lines(&exit.stdout)), EXACTLY_ONCE);
    assert!(!exit.stderr.contains("waiting"), "{}", exit.stderr);
}

#[test]
fn a_private_authority_is_trusted_from_the_systems_store_and_otherwise_the_paths_are_listed() {
    let scene = scene();
    configure(
        &scene,
        1,
        &login("PLAIN", "ada", "s3cret").replace("ssl.ca.location: ca.crt, ", ""),
        "sink: {kind: stdout}",
    );
    Process::start(
        scene
            .command("run --until-end")
            .env("SSL_CERT_FILE", scene.path("ca.crt")),
    )
    .wait()
    .expect(0);
    scene
        .run("run")
        .expect(1)
        .says("is not trusted")
        .says("Tried the system's store, /")
        .says("ssl.ca.location");
}

#[test]
fn an_advertised_address_that_cannot_be_reached_is_named_beside_the_given_one() {
    let scene = scene();
    configure(&scene, 2, "", "sink: {kind: stdout}");
    let running = scene.start();
    [
        &SECURED.addresses[2],
        &SECURED.advertised,
        "advertised.listeners",
    ]
    .into_iter()
    .for_each(|text| running.await_log(text));
    assert!(
        !running.log().contains("does not answer"),
        "{}",
        running.log()
    );
}

#[test]
fn check_names_each_missing_acl() {
    let scene = scene();
    configure(
        &scene,
        1,
        &login("PLAIN", "guest", "s3cret"),
        "sink: {kind: stdout}",
    );
    let grant = |what: &str| {
        administer(
            scene.kafka,
            "org.apache.kafka.tools.AclCommand",
            &format!(
                "--add --allow-principal User:guest --operation {what} {}",
                scene.topic
            ),
        );
    };
    scene
        .run("check --connect")
        .expect(1)
        .says(&format!("on topic {}", scene.topic));
    grant("Describe --topic");
    scene
        .run("check --connect")
        .expect(1)
        .says("lacks the ACL Read on topic")
        .says("lacks the ACL Read on group");
    grant("Read --topic");
    grant("Read --group");
    scene.run("check --connect").expect(0);
    scene.feed(1);
    assert_eq!(scene.load().stdout.lines().count(), 1);
}

#[test]
fn the_everyday_commands_take_kcats_and_javas_files_and_estimate_sizes() {
    let (scene, home) = (scene(), SECURED.folder.path().display());
    scene.send((0..200).map(|_| [b'x'; 1000]));
    let [mutual, sasl, _] = &SECURED.addresses;
    let trust = format!("ssl.truststore.location={home}/trust.jks\nssl.truststore.password=s3cret");
    for text in [
        format!(
            "metadata.broker.list={sasl}\nsecurity.protocol=sasl_ssl\nssl.ca.location={home}/ca.crt\nsasl.mechanisms=PLAIN\nsasl.username=ada\nsasl.password=s3cret"
        ),
        format!(
            "bootstrap.servers={sasl}\nsecurity.protocol=SASL_SSL\n{trust}\nsasl.mechanism=SCRAM-SHA-512\nkey.serializer=x\nsasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n username=\"ada\" password=\"s3cret\";"
        ),
        format!(
            "bootstrap.servers={mutual}\nsecurity.protocol=SSL\n{trust}\nssl.keystore.type=PKCS12\nssl.keystore.location={home}/client.p12\nssl.keystore.password=s3cret"
        ),
    ] {
        fs::write(scene.path("client.properties"), text).unwrap();
        let run = |words: &[&str]| {
            discreet(
                Process::start(
                    offtake()
                        .args(words)
                        .arg(&scene.topic)
                        .arg("--config")
                        .arg(scene.path("client.properties")),
                )
                .wait(),
            )
            .expect(0)
        };
        assert_eq!(run(&["consume", "--until-end"]).stdout.lines().count(), 200);
        let described = json(&run(&["topic", "describe", "--json"]).stdout);
        assert!(
            described["bytes_are_estimated"] == true
                && (190_000..230_000).contains(&described["bytes"].as_u64().unwrap()),
            "{described}"
        );
    }
}

#[test]
fn where_a_topics_settings_may_not_be_read_the_broker_decides_what_is_too_large() {
    let scene = scene_with(&[("max.message.bytes", "9000000")]);
    let target = format!("{}-out", scene.topic);
    scene
        .kafka
        .create_topic(&target, 1, &[("max.message.bytes", "3000000")]);
    for acl in [
        format!(
            "--allow-principal User:guest --operation All --topic {0} --group {0}",
            scene.topic
        ),
        format!(
            "--allow-principal User:guest --operation All --topic _offtake-positions-{0} --transactional-id offtake-{0} --resource-pattern-type prefixed",
            scene.topic
        ),
        format!("--allow-principal User:guest --operation Write --topic {target}"),
    ] {
        administer(
            scene.kafka,
            "org.apache.kafka.tools.AclCommand",
            &format!("--add {acl}"),
        );
    }
    let sink = "sink: {kind: kafka, topic: $TOPIC-out, properties: {compression.type: none}}\non_error: skip";
    configure(&scene, 1, &login("PLAIN", "guest", "s3cret"), sink);
    scene.send([10, 2_000_000, 4_000_000, 20].map(|size| vec![b'x'; size]));
    scene.load().says("offset 2");
    assert_eq!(
        crate::producing::output(&scene, "%S"),
        ["10", "2000000", "20"]
    );
}
