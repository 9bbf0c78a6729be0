//! The URLs of PostgreSQL's JDBC driver, as libpq's parameters. No error repeats a value.

use offtake_core::text::excerpt;

use super::parameters::Settings;

/// Each with libpq's name for it.
const SAME: [(&str, &str); 11] = [
    ("user", "user"),
    ("password", "password"),
    ("sslmode", "sslmode"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
    ("sslpassword", "sslpassword"),
    ("sslrootcert", "sslrootcert"),
    ("options", "options"),
    ("ApplicationName", "application_name"),
    ("connectTimeout", "connect_timeout"),
    ("channelBinding", "channel_binding"),
];
/// They tune the driver, and change neither where rows go nor how safely.
const WITHOUT_EFFECT: &str = "stringtype reWriteBatchedInserts prepareThreshold tcpKeepAlive \
    socketTimeout loginTimeout defaultRowFetchSize preparedStatementCacheQueries autosave \
    preparedStatementCacheSizeMiB binaryTransfer preferQueryMode assumeMinServerVersion \
    logServerErrorDetail loggerLevel charSet characterEncoding useUnicode loadBalanceHosts";

/// Adds the `query` of such a URL, in which a space may be written as `+`.
pub fn add_parameters(settings: &mut Settings, query: &str) -> Result<(), String> {
    let mut given = Settings::new();
    let mut may_show = true;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = value.replace('+', " ");
        let value = percent_encoding::percent_decode_str(&value).decode_utf8_lossy();
        let is_known = SAME.iter().any(|(known, _)| *known == name)
            || ["ssl", "sslfactory", "currentSchema", "targetServerType"].contains(&name)
            || WITHOUT_EFFECT.split_whitespace().any(|known| known == name);
        if !is_known {
            // After a password, the name may be a part of it.
            return Err(match may_show {
                true => format!(
                    "has the JDBC parameter `{}`, which Offtake cannot honour",
                    excerpt(name.as_bytes())
                ),
                false => "has a JDBC parameter that Offtake cannot honour".into(),
            });
        }
        may_show &= !name.ends_with("password");
        given.insert(name.to_owned(), value.into_owned());
    }
    for (name, own) in SAME {
        settings.extend(given.remove(name).map(|value| (own.to_owned(), value)));
    }
    let get = |name: &str| given.get(name).map(String::as_str);
    let checked = match get("sslfactory") {
        None
        | Some("org.postgresql.ssl.LibPQFactory" | "org.postgresql.ssl.DefaultJavaSSLFactory") => {
            "verify-full"
        }
        Some("org.postgresql.ssl.NonValidatingFactory") => "require",
        Some(_) => return Err("has an `sslfactory`, which is Java code".into()),
    };
    if get("ssl").is_some_and(|flag| flag.is_empty() || flag.eq_ignore_ascii_case("true")) {
        settings.entry("sslmode".into()).or_insert(checked.into());
    }
    if let Some(schemas) = get("currentSchema") {
        let schemas = schemas.replace('\\', "\\\\").replace(' ', "\\ ");
        let options = settings.entry("options".into()).or_default();
        *options = format!("{options} -c search_path={schemas}")
            .trim_start()
            .to_owned();
    }
    match get("targetServerType") {
        None | Some("any") => {}
        Some("primary" | "master" | "preferPrimary") => {
            settings.insert("target_session_attrs".into(), "primary".into());
        }
        Some(_) => return Err("has a `targetServerType` that cannot be written to".into()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::conninfo::ConnectionInfo;

    fn read(url: &str) -> Result<ConnectionInfo, String> {
        ConnectionInfo::new(url, &|_| None)
    }

    #[test]
    fn the_drivers_parameters_become_libpqs() {
        let info = read(
            "jdbc:postgresql://a:1,b/shop?user=u&password=p+w%26&ssl=true&currentSchema=x,%20y\
             &stringtype=unspecified&targetServerType=primary",
        )
        .unwrap();
        assert_eq!(info.to_string(), "a:1,b:5432/shop");
        let wanted = [
            ("password", "p w&"),
            ("sslmode", "verify-full"),
            ("options", "-c search_path=x,\\ y"),
            ("target_session_attrs", "primary"),
        ];
        for (name, value) in wanted {
            assert_eq!(info.setting(name), Some(value));
        }
        assert_eq!(
            read("jdbc:postgresql:shop").unwrap().to_string(),
            "localhost:5432/shop"
        );
    }

    #[test]
    fn an_unknown_parameter_is_refused_and_named_unless_it_may_be_part_of_a_password() {
        let why = |query| {
            read(&format!("jdbc:postgresql://a/b?{query}"))
                .err()
                .unwrap()
        };
        assert!(why("socketFactory=x").contains("`socketFactory`"));
        assert!(!why("password=open&sesame").contains("sesame"));
    }
}
