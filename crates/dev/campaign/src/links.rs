//! The ways from an instance to the servers, each through a proxy that a fault can upset.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use offtake_testkit::{HttpProxy, KafkaProxy, Lake, Loss, Postgres, Process, Proxy};

/// Decides, from a request's API key, whether the proxies before the brokers lose it. Under TLS
/// the key is unknown.
pub type Losses = Arc<Mutex<Option<Box<dyn FnMut(Option<i16>) -> Option<Loss> + Send>>>>;

pub struct Links {
    pub losses: Losses,
    /// For each broker, in the clear and under TLS.
    kafka: Vec<[KafkaProxy; 2]>,
    /// It has to see the COMMIT, so connections under TLS go around it.
    pub database: Proxy,
    database_port: u16,
    /// Before the store, and before the catalog.
    pub lake: [HttpProxy; 2],
    /// What the brokers and the database show, and the instances trust.
    certificate: PathBuf,
    key_store: PathBuf,
}

impl Links {
    /// Restarts the database, to switch TLS on.
    pub fn new(brokers: usize, postgres: &Postgres, lake: &Lake, folder: &Path) -> Self {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=server \
                       -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt";
        let mut openssl = Postgres::unprivileged("openssl");
        openssl
            .args(request.split(' '))
            .current_dir(postgres.data());
        Process::start(&mut openssl).wait().expect(0);
        postgres.configure("ssl = on");
        postgres.kill();
        postgres.revive();

        let [key, certificate] =
            ["server.key", "server.crt"].map(|name| fs::read(postgres.data().join(name)).unwrap());
        fs::write(folder.join("server.crt"), &certificate).unwrap();
        fs::write(folder.join("server.pem"), [key, certificate].concat()).unwrap();

        let losses = Losses::default();
        let proxies = |_| {
            let (clear, secret) = (losses.clone(), losses.clone());
            [
                KafkaProxy::start(move |api| clear.lock().unwrap().as_mut()?(Some(api))),
                KafkaProxy::for_tls(move || secret.lock().unwrap().as_mut()?(None)),
            ]
        };
        Self {
            kafka: (0..brokers).map(proxies).collect(),
            losses,
            database: Proxy::to(postgres.port),
            database_port: postgres.port,
            lake: [&lake.store, lake.catalog()].map(|server| HttpProxy::to(server.port)),
            certificate: folder.join("server.crt"),
            key_store: folder.join("server.pem"),
        }
    }

    /// Each broker's lines for `server.properties`, by which it advertises its two proxies.
    pub fn broker_settings(&self) -> Vec<String> {
        let settings = |[clear, tls]: &[KafkaProxy; 2]| {
            format!(
                "listeners=PLAINTEXT://$BROKERS,CONTROLLER://$CONTROLLER,LOSSY://{},SSL://{}\n\
                 advertised.listeners=PLAINTEXT://$BROKERS,LOSSY://{},SSL://{}\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOSSY:PLAINTEXT,SSL:SSL\n\
                 ssl.keystore.type=PEM\nssl.keystore.location={}",
                clear.behind,
                tls.behind,
                clear.address,
                tls.address,
                self.key_store.display()
            )
        };
        self.kafka.iter().map(settings).collect()
    }

    pub fn brokers(&self, with_tls: bool) -> String {
        let addresses = self.kafka.iter();
        let addresses = addresses.map(|proxies| proxies[usize::from(with_tls)].address.as_str());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Entries for a client's `properties`.
    pub fn kafka_properties(&self, with_tls: bool) -> Vec<String> {
        if !with_tls {
            return Vec::new();
        }
        vec![
            "security.protocol: ssl".into(),
            format!("ssl.ca.location: '{}'", self.certificate.display()),
        ]
    }

    pub fn database_url(&self, with_tls: bool) -> String {
        let (port, mode) = if with_tls {
            let root = self.certificate.display();
            (
                self.database_port,
                format!("verify-full&sslrootcert={root}"),
            )
        } else {
            (self.database.port, "disable".to_owned())
        };
        format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode={mode}")
    }
}
