//! MSK's IAM login on Apache Kafka, whose validator hands the tokens on to AWS's own signer. STS is
//! a mock on loopback, and all keys are dummies.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use offtake_testkit::{HttpProxy, Kafka, Message, Process, free_port, tool, wait_until};
use tempfile::TempDir;

use crate::logins::{configure, expect_copied_once, list_topics, load_one, start};
use crate::scene::{Scene, repository};

const IAM: &str = "software.amazon.msk.auth.iam";
const OURS: &str = "security.protocol: SASL_PLAINTEXT, sasl.mechanism: AWS_MSK_IAM";
const KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "AKIAENV"),
    ("AWS_SECRET_ACCESS_KEY", "s3cret/AKIAENV"),
    ("AWS_REGION", "eu-west-1"),
];

struct Msk {
    kafka: Kafka,
    brokers: String,
    folder: TempDir,
}

static MSK: LazyLock<Msk> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut javac = Command::new("javac");
    javac
        .args(["-proc:none", "-cp", &Kafka::class_path(), "-d"])
        .arg(folder.path());
    Process::start(javac.arg(repository("crates/offtake/tests/interop/MskValidator.java")))
        .wait()
        .expect(0);
    let (brokers, home) = (
        format!("127.0.0.1:{}", free_port()),
        folder.path().display(),
    );
    let prefix = "listener.name.sasl_plaintext.oauthbearer";
    let settings = format!(
        "listeners=PLAINTEXT://$BROKERS,SASL_PLAINTEXT://{brokers},CONTROLLER://$CONTROLLER
         sasl.enabled.mechanisms=OAUTHBEARER
         {prefix}.connections.max.reauth.ms=3000
         {prefix}.sasl.server.callback.handler.class=MskValidator
         {prefix}.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\" tokens=\"{home}/tokens\";"
    );
    let kafka = Kafka::start_with_plugins(&settings, folder.path());
    Msk {
        kafka,
        brokers,
        folder,
    }
});

/// The ids of the keys that have logged in since the last call. Each token must equal the signer's.
#[track_caller]
fn signers(region: &str) -> Vec<String> {
    let tokens = MSK.folder.path().join("tokens");
    let input = fs::File::open(&tokens).unwrap();
    fs::remove_file(tokens).unwrap();
    let mut python = Command::new(tool("serializers").join("bin/python"));
    python.env("AWS_EC2_METADATA_DISABLED", "true");
    python.arg(repository("interop/msk_tokens.py")).arg(region);
    let exit = Process::start_with_input(&mut python, input)
        .wait()
        .expect(0);
    Vec::from_iter(
        exit.stdout
            .lines()
            .map(str::to_owned)
            .collect::<BTreeSet<_>>(),
    )
}

/// It lets `AKIAPROFILE` assume one role.
fn sts() -> HttpProxy {
    HttpProxy::mock(|request| {
        let signature = request.header("authorization").unwrap_or_default();
        let is_allowed = signature.contains("Credential=AKIAPROFILE/")
            && signature.contains("/us-east-2/sts/")
            && request.text()
                == "Action=AssumeRole&Version=2011-06-15&RoleArn=arn%3Aaws%3Aiam%3A%3A1%3Arole%2Fr&RoleSessionName=offtake&ExternalId=x";
        if !is_allowed {
            return Message::answer(403, "<Error><Code>AccessDenied</Code></Error>");
        }
        Message::answer(
            200,
            "<Credentials><AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>s3cret/ASIAROLE</SecretAccessKey><SessionToken>s3cret+session/ASIAROLE=</SessionToken></Credentials>",
        )
    })
}

/// One test, since all logins end up in one file.
#[test]
fn each_client_logs_in_with_the_token_of_awss_signer() {
    let scene = Scene::on(&MSK.kafka, 1, &[]);
    let java = format!(
        "security.protocol: SASL_PLAINTEXT, sasl.mechanism: OAUTHBEARER, sasl.login.callback.handler.class: {IAM}.IAMOAuthBearerLoginCallbackHandler, sasl.jaas.config: 'org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;'"
    );
    for (client, properties) in [("native", OURS), ("librdkafka", &java)] {
        configure(&scene, &MSK.brokers, client, properties);
        load_one(&scene, client, &KEYS);
        let revoked = [("AWS_ACCESS_KEY_ID", "REVOKED"), KEYS[1], KEYS[2]];
        start(&scene, "run", &revoked)
            .wait()
            .expect(1)
            .says("refuses the login");
    }
    start(&scene, "run", &KEYS[..2])
        .wait()
        .expect(2)
        .says("needs a region");
    start(&scene, "run", &KEYS[2..])
        .wait()
        .expect(2)
        .says("there are no AWS credentials");
    let file = format!(
        "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config={IAM}.IAMLoginModule required;\nsasl.client.callback.handler.class={IAM}.IAMClientCallbackHandler",
        MSK.brokers
    );
    let listed = Process::start(list_topics(&scene, &file).envs(KEYS))
        .wait()
        .expect(0);
    assert!(listed.stdout.contains(&scene.topic));

    // The broker asks for a new login every three seconds.
    configure(&scene, &MSK.brokers, "auto", OURS);
    let running = start(&scene, "run --verbose", &KEYS);
    scene.under_load(|| {
        wait_until("it has logged in again", || {
            running.log().matches("logged in again").count() >= 4
        })
    });
    expect_copied_once(&scene);
    running.terminate();
    assert_eq!(signers("eu-west-1"), ["AKIAENV"]);

    // A profile and a role of the login's win over the environment.
    let (sts, profiles) = (sts(), scene.path("credentials"));
    let profile =
        "[loader]\naws_access_key_id=AKIAPROFILE\naws_secret_access_key=s3cret/AKIAPROFILE";
    fs::write(&profiles, profile).unwrap();
    let shared_file = ("AWS_SHARED_CREDENTIALS_FILE", profiles.to_str().unwrap());
    let environment = [
        &KEYS[..],
        &[shared_file, ("AWS_ENDPOINT_URL_STS", &sts.url)],
    ]
    .concat();
    let role =
        r#"awsRoleArn="arn:aws:iam::1:role/r" awsStsRegion="us-east-2" awsRoleExternalId="x""#;
    for (options, key) in [("", "AKIAPROFILE"), (role, "ASIAROLE")] {
        let properties = format!(
            "{OURS}, sasl.aws.region: ap-south-1, sasl.jaas.config: '{IAM}.IAMLoginModule required awsProfileName=\"loader\" {options};'"
        );
        configure(&scene, &MSK.brokers, "auto", &properties);
        load_one(&scene, "native", &environment);
        assert_eq!(signers("ap-south-1"), [key]);
    }

    sts.handle(|_, _| Message::answer(503, ""));
    let running = start(&scene, "run", &environment);
    running.await_log("the source of AWS's credentials does not answer");
    running.terminate();
    sts.handle(|_, _| Message::answer(403, "<Code>AccessDenied</Code>"));
    start(&scene, "run", &environment)
        .wait()
        .expect(1)
        .says("role/r (403 AccessDenied)");
    expect_copied_once(&scene);
}
