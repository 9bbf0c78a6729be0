//! Java's `sasl.jaas.config`, as librdkafka's properties.

const MALFORMED: &str = "`sasl.jaas.config` cannot be read. Write it like `...PlainLoginModule \
                         required username=\"...\" password=\"...\";`";

/// Words, quoted texts and `=`, up to the first `;`.
fn tokens(text: &str) -> Option<Vec<String>> {
    let (mut tokens, mut rest) = (Vec::new(), text.chars().peekable());
    while let Some(first) = rest.next_if(|&c| c != ';') {
        match first {
            _ if first.is_whitespace() => {}
            '=' => tokens.push(first.into()),
            '"' | '\'' => {
                let mut quoted = String::new();
                while rest.next_if_eq(&first).is_none() {
                    rest.next_if_eq(&'\\');
                    quoted.push(rest.next()?);
                }
                tokens.push(quoted);
            }
            _ => {
                let more = std::iter::from_fn(|| {
                    rest.next_if(|&c| !c.is_whitespace() && !"=;".contains(c))
                });
                tokens.push(std::iter::once(first).chain(more).collect());
            }
        }
    }
    Some(tokens)
}

/// No error repeats a value.
pub fn read_jaas(text: &str) -> Result<Vec<(String, String)>, String> {
    let tokens = tokens(text).ok_or(MALFORMED)?;
    let [module, _flag, options @ ..] = tokens.as_slice() else {
        return Err(MALFORMED.into());
    };
    if ![
        "PlainLoginModule",
        "ScramLoginModule",
        "OAuthBearerLoginModule",
    ]
    .iter()
    .any(|known| module.ends_with(known))
    {
        return Err(
            "`sasl.jaas.config` names a login that Offtake lacks. It has PLAIN, SCRAM and \
             OAUTHBEARER"
                .into(),
        );
    }
    let (mut properties, mut extensions) = (Vec::new(), Vec::new());
    for option in options.chunks(3) {
        let [name, equals, value] = option else {
            return Err(MALFORMED.into());
        };
        let property = match name.as_str() {
            _ if equals != "=" => return Err(MALFORMED.into()),
            "username" => "sasl.username",
            "password" => "sasl.password",
            "clientId" => "sasl.oauthbearer.client.id",
            "clientSecret" => "sasl.oauthbearer.client.secret",
            "scope" => "sasl.oauthbearer.scope",
            "tokenauth" if value == "true" => {
                return Err("Offtake cannot log in with a delegation token".into());
            }
            other => {
                if let Some(name) = other.strip_prefix("extension_") {
                    extensions.push(format!("{name}={value}"));
                }
                continue;
            }
        };
        properties.push((property.to_owned(), value.clone()));
    }
    if !extensions.is_empty() {
        properties.push(("sasl.oauthbearer.extensions".into(), extensions.join(",")));
    }
    Ok(properties)
}
