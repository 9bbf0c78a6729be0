//! Kerberos, with MIT's KDC and Apache Kafka on loopback.

use std::fs;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use offtake_testkit::{Kafka, Process, Server, free_port, wait_until};
use tempfile::TempDir;

use crate::logins::{configure, expect_copied_once, list_topics, load_one, start};
use crate::scene::Scene;

/// A shell would run what this path holds.
const KEYTAB: &str = "a $(touch ran) `touch ran`.keytab";
const SET_UP: &str = r#"set -e
kdb5_util create -s -P s3cret
for name in kafka/localhost loader stranger; do kadmin.local addprinc -randkey $name; done
kadmin.local addprinc -randkey -maxlife '10 seconds' brief
kadmin.local ktadd -k broker.keytab kafka/localhost
kadmin.local ktadd -k client.keytab loader brief
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout broker.key -out broker.crt
cat broker.key broker.crt > broker.pem"#;

struct Realm {
    kafka: Kafka,
    kdc: Mutex<Option<Server>>,
    folder: TempDir,
    config: String,
    /// It ends a login after three seconds.
    plain: String,
    tls: String,
}

fn in_realm(folder: &TempDir, script: &str) -> Command {
    let config = folder.path().join("krb5.conf");
    let mut command = Command::new("sh");
    let (config, home) = (config.display(), folder.path().display());
    let variables = format!("KRB5_CONFIG={config} KRB5_KDC_PROFILE={config} PATH=$PATH:/usr/sbin");
    command.args(["-c", &format!("export {variables}; cd {home}; {script}")]);
    command
}

fn start_kdc(folder: &TempDir) -> Option<Server> {
    let log = folder.path().join("kdc.log");
    let kdc = Server::start(&in_realm(folder, "exec krb5kdc -n"), "KILL", &log);
    wait_until("the KDC gives a ticket", || {
        let mut kinit = in_realm(folder, "kinit -c FILE:cache -kt client.keytab loader");
        kinit.output().unwrap().status.success()
    });
    Some(kdc)
}

static REALM: LazyLock<Realm> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let (home, [kdc, plain, tls]) = (folder.path().display(), [(); 3].map(|()| free_port()));
    let config = format!("{home}/krb5.conf");
    let text = format!(
        "[libdefaults]\ndefault_realm = TEST\ndns_lookup_kdc = false\ndns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\nqualify_shortname = \"\"\ndefault_ccache_name = FILE:{home}/none
[realms]\nTEST = {{\nkdc = 127.0.0.1:{kdc}\nkdc_listen = 127.0.0.1:{kdc}\nkdc_tcp_listen = 127.0.0.1:{kdc}\ndatabase_name = {home}/principals\nkey_stash_file = {home}/stash\n}}\n[logging]\nkdc = FILE:{home}/tickets.log\n"
    );
    fs::write(&config, text).unwrap();
    Process::start(&mut in_realm(&folder, SET_UP))
        .wait()
        .expect(0);
    let kdc = Mutex::new(start_kdc(&folder));
    let jaas = format!(
        "gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=\"{home}/broker.keytab\" principal=\"kafka/localhost@TEST\";"
    );
    let settings = format!(
        "listeners=PLAINTEXT://$BROKERS,SASL_PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{tls},CONTROLLER://$CONTROLLER
         advertised.listeners=PLAINTEXT://$BROKERS,SASL_PLAINTEXT://localhost:{plain},SASL_SSL://localhost:{tls}
         ssl.keystore.type=PEM\nssl.keystore.location={home}/broker.pem\nsasl.kerberos.service.name=kafka
         listener.name.sasl_plaintext.gssapi.connections.max.reauth.ms=3000
         listener.name.sasl_plaintext.{jaas}\nlistener.name.sasl_ssl.{jaas}"
    );
    let kafka = Kafka::start(
        &settings,
        &["-Xmx384m", &format!("-Djava.security.krb5.conf={config}")],
    );
    let [plain, tls] = [plain, tls].map(|port| format!("localhost:{port}"));
    Realm {
        kafka,
        kdc,
        folder,
        config,
        plain,
        tls,
    }
});

fn scene() -> Scene<'static> {
    let scene = Scene::on(&REALM.kafka, 1, &[]);
    fs::copy(
        REALM.folder.path().join("client.keytab"),
        scene.path(KEYTAB),
    )
    .unwrap();
    scene
}

/// Without a PATH, no `kinit` can be found.
fn environment() -> [(&'static str, &'static str); 2] {
    [("KRB5_CONFIG", &REALM.config), ("PATH", "")]
}

fn login(principal: &str) -> String {
    format!(
        "security.protocol: SASL_PLAINTEXT, sasl.mechanism: GSSAPI, sasl.kerberos.keytab: '{KEYTAB}', sasl.kerberos.principal: {principal}"
    )
}

#[test]
fn each_client_logs_in_from_a_keytab_or_a_ticket_cache() {
    let (scene, home) = (scene(), REALM.folder.path().display());
    let module = "com.sun.security.auth.module.Krb5LoginModule required";
    let java = format!(
        "security.protocol: SASL_SSL, ssl.truststore.location: {home}/broker.crt, sasl.kerberos.service.name: kafka, sasl.jaas.config: '{module} useKeyTab=true storeKey=true keyTab=\"{KEYTAB}\" principal=\"loader@TEST\";'"
    );
    for client in ["native", "librdkafka"] {
        for (brokers, properties) in [(&REALM.plain, &login("loader")), (&REALM.tls, &java)] {
            configure(&scene, brokers, client, properties);
            load_one(&scene, client, &environment());
        }
    }
    let cache = format!("{home}/cache");
    configure(
        &scene,
        &REALM.plain,
        "auto",
        "security.protocol: SASL_PLAINTEXT, sasl.mechanism: GSSAPI",
    );
    load_one(
        &scene,
        "native",
        &[environment()[0], ("KRB5CCNAME", &cache)],
    );
    expect_copied_once(&scene);

    let file = format!(
        "bootstrap.servers=SASL_PLAINTEXT://{}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.jaas.config={module} useTicketCache=true ticketCache=\"{cache}\";",
        REALM.plain
    );
    let listed = Process::start(list_topics(&scene, &file).envs(environment())).wait();
    assert!(listed.expect(0).stdout.contains(&scene.topic));
}

#[test]
fn a_login_that_cannot_work_says_why() {
    let scene = scene();
    for client in ["native", "librdkafka"] {
        for (properties, code, words) in [
            (
                login("stranger"),
                1,
                "has the present keys of `sasl.kerberos.principal`",
            ),
            (
                login("loader") + ", sasl.kerberos.service.name: other",
                1,
                "other/localhost@TEST not found",
            ),
            (
                login("loader").replace(KEYTAB, "absent"),
                2,
                "Check `sasl.kerberos.keytab`",
            ),
            (
                "security.protocol: SASL_PLAINTEXT, sasl.mechanism: GSSAPI".into(),
                1,
                "or run `kinit`",
            ),
        ] {
            configure(&scene, &REALM.plain, client, &properties);
            start(&scene, "run", &environment())
                .wait()
                .expect(code)
                .says(words);
        }
    }
}

/// A file that is no library hides the system's.
#[test]
fn only_a_kerberos_login_needs_its_library() {
    let scene = scene();
    fs::write(scene.path("libgssapi_krb5.so.2"), "").unwrap();
    let folder = scene.path("");
    let without = [("LD_LIBRARY_PATH", folder.to_str().unwrap())];
    configure(&scene, &scene.kafka.brokers, "auto", "");
    load_one(&scene, "native", &without);
    configure(&scene, &REALM.plain, "auto", &login("loader"));
    let exit = start(&scene, "run", &without).wait();
    exit.expect(2).says("`libgssapi-krb5-2`");
}

#[test]
fn a_run_waits_for_the_kdc_and_outlives_its_tickets_and_logins() {
    let tickets = || {
        let log = fs::read_to_string(REALM.folder.path().join("tickets.log")).unwrap();
        log.matches("brief@TEST for krbtgt/").count()
    };
    for client in ["native", "librdkafka"] {
        let scene = scene();
        configure(&scene, &REALM.plain, client, &login("brief"));
        *REALM.kdc.lock().unwrap() = None;
        let running = start(&scene, "run", &environment());
        running.await_log("Kerberos's KDC does not answer");
        *REALM.kdc.lock().unwrap() = start_kdc(&REALM.folder);
        running.await_log(": reading ");
        let before = tickets();
        scene.under_load(|| {
            wait_until("the first tickets have run out", || tickets() >= before + 3)
        });
        expect_copied_once(&scene);
        running.terminate();
    }
}
