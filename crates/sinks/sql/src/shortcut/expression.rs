//! Recognises the SQL that only picks a field and casts it. Whatever else it is given, it leaves to
//! the database.

use offtake_core::Step;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    /// Of this many bytes.
    Integer(u8),
    Numeric,
    Real,
    Double,
    Bool,
    Text,
    Char,
    Bytes,
    Uuid,
    Date,
    Timestamp,
    Timestamptz,
    Json,
    Jsonb,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub base: Base,
    /// A length, or a precision and a scale.
    pub modifiers: Vec<usize>,
}

/// An input, the steps into its JSON, and a cast.
#[derive(Debug, Default, PartialEq)]
pub struct Pick {
    pub input: String,
    /// A cast of the input, before any step.
    pub input_cast: Option<Type>,
    pub steps: Vec<Step>,
    /// Whether one operator takes several of the steps.
    pub has_path: bool,
    /// Whether the last step gives text, as `->>` does.
    pub gives_text: bool,
    pub cast: Option<Type>,
}

const TYPES: [(&str, Base); 28] = [
    ("smallint", Base::Integer(2)),
    ("int2", Base::Integer(2)),
    ("integer", Base::Integer(4)),
    ("int", Base::Integer(4)),
    ("int4", Base::Integer(4)),
    ("bigint", Base::Integer(8)),
    ("int8", Base::Integer(8)),
    ("numeric", Base::Numeric),
    ("decimal", Base::Numeric),
    ("real", Base::Real),
    ("float4", Base::Real),
    ("double", Base::Double),
    ("float", Base::Double),
    ("float8", Base::Double),
    ("boolean", Base::Bool),
    ("bool", Base::Bool),
    ("text", Base::Text),
    ("varchar", Base::Text),
    ("character", Base::Char),
    ("char", Base::Char),
    ("bytea", Base::Bytes),
    ("uuid", Base::Uuid),
    ("date", Base::Date),
    ("timestamp", Base::Timestamp),
    ("timestamptz", Base::Timestamptz),
    ("json", Base::Json),
    ("jsonb", Base::Jsonb),
    ("dec", Base::Numeric),
];
/// Without quotes these are values, even beside an input of the same name. So is all that starts
/// with `current_`.
const KEYWORDS: [&str; 8] = [
    "null",
    "true",
    "false",
    "user",
    "session_user",
    "system_user",
    "localtime",
    "localtimestamp",
];
const MAX_DEPTH: usize = 32;

/// What is left to read.
struct Parser<'a>(&'a str);

impl Type {
    /// Passes over a collation, which changes no value.
    pub fn parse(declared: &str) -> Option<Self> {
        let mut parser = Parser(declared);
        parser
            .type_name()
            .filter(|_| parser.is_at_end() || parser.word("collate"))
    }
}

impl Pick {
    pub fn parse(expression: &str) -> Option<Self> {
        let mut parser = Parser(expression);
        parser.expression(0).filter(|_| parser.is_at_end())
    }

    fn cast_to(mut self, wanted: Type) -> Option<Self> {
        let place = if self.steps.is_empty() {
            &mut self.input_cast
        } else {
            &mut self.cast
        };
        place.replace(wanted).is_none().then_some(self)
    }

    fn step(mut self, steps: Vec<Step>, gives_text: bool) -> Option<Self> {
        if self.gives_text || self.cast.is_some() || self.steps.len() + steps.len() > MAX_DEPTH {
            return None;
        }
        self.has_path |= steps.len() > 1;
        self.gives_text = gives_text;
        self.steps.extend(steps);
        Some(self)
    }
}

/// An element of a path. One that may be a number is left alone, since that is an index or a name
/// as the value has it.
fn path_step(name: &str) -> Option<Step> {
    let is_plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
        && !name.eq_ignore_ascii_case("null");
    is_plain.then(|| Step::Field(name.to_owned()))
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        self.0.trim_ascii_start()
    }

    fn is_at_end(&self) -> bool {
        self.rest().is_empty()
    }

    fn sign(&mut self, wanted: &str) -> bool {
        self.rest()
            .strip_prefix(wanted)
            .map(|after| self.0 = after)
            .is_some()
    }

    fn expect(&mut self, sign: &str) -> Option<()> {
        self.sign(sign).then_some(())
    }

    /// The next word or number, and what follows it.
    fn next_word(&self) -> (&'a str, &'a str) {
        let rest = self.rest();
        rest.split_at(
            rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(rest.len()),
        )
    }

    fn word(&mut self, wanted: &str) -> bool {
        let (word, after) = self.next_word();
        word.eq_ignore_ascii_case(wanted)
            .then(|| self.0 = after)
            .is_some()
    }

    fn number(&mut self) -> Option<usize> {
        let (word, after) = self.next_word();
        let number = word.parse::<u16>().ok()?;
        self.0 = after;
        Some(number.into())
    }

    /// Text between two of `quote`. What a backslash means depends on a setting.
    fn quoted(&mut self, quote: char) -> Option<&'a str> {
        let (inside, after) = self.rest().strip_prefix(quote)?.split_once(quote)?;
        self.0 = after;
        Some(inside).filter(|inside| !inside.contains('\\'))
    }

    fn type_name(&mut self) -> Option<Type> {
        let &(name, mut base) = TYPES.iter().find(|(name, _)| self.word(name))?;
        if name == "double" && !self.word("precision") {
            return None;
        }
        if base == Base::Char && self.word("varying") {
            base = Base::Text;
        }
        let mut modifiers = Vec::new();
        if self.sign("(") {
            modifiers.push(self.number()?);
            if self.sign(",") {
                modifiers.push(self.number()?);
            }
            self.expect(")")?;
        }
        match (base, modifiers.len()) {
            (Base::Char, 0) => modifiers.push(1),
            (Base::Numeric, 1) => modifiers.push(0),
            // `float(24)` is another type.
            (Base::Double, 1..) => return None,
            _ => {}
        }
        let zone = [("with", Base::Timestamptz), ("without", Base::Timestamp)];
        if name == "timestamp"
            && let Some((_, zoned)) = zone.into_iter().find(|(word, _)| self.word(word))
        {
            base = (self.word("time") && self.word("zone")).then_some(zoned)?;
        }
        Some(Type { base, modifiers })
    }

    fn expression(&mut self, depth: usize) -> Option<Pick> {
        let mut pick = self.operand(depth)?;
        // A cast binds more tightly than the operators, so none can follow them without brackets.
        while self.sign("::") {
            pick = pick.cast_to(self.type_name()?)?;
        }
        while let Some(operator) = ["->>", "->", "#>>", "#>"]
            .into_iter()
            .find(|operator| self.sign(operator))
        {
            let steps = if operator.starts_with('#') {
                let path = self.quoted('\'')?.strip_prefix('{')?.strip_suffix('}')?;
                path.split(',')
                    .map(|name| path_step(name.trim_matches(' ')))
                    .collect::<Option<_>>()?
            } else if let Some(index) = self.number() {
                vec![Step::Index(index)]
            } else {
                vec![Step::Field(self.quoted('\'')?.to_owned())]
            };
            pick = pick.step(steps, operator.ends_with(">>"))?;
        }
        Some(pick)
    }

    fn operand(&mut self, depth: usize) -> Option<Pick> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let functions = [
            "json_extract_path_text",
            "jsonb_extract_path_text",
            "json_extract_path",
            "jsonb_extract_path",
        ];
        let pick = if self.sign("(") {
            self.expression(depth)?
        } else if self.word("cast") {
            self.expect("(")?;
            let pick = self.expression(depth)?;
            self.word("as")
                .then(|| self.type_name())?
                .and_then(|wanted| pick.cast_to(wanted))?
        } else if let Some(function) = functions.into_iter().find(|name| self.word(name)) {
            self.expect("(")?;
            let (pick, mut steps) = (self.expression(depth)?, Vec::new());
            while self.sign(",") {
                steps.push(path_step(self.quoted('\'')?)?);
            }
            pick.step(
                Some(steps).filter(|steps| !steps.is_empty())?,
                function.ends_with("text"),
            )?
        } else {
            return Some(Pick {
                input: self.name()?,
                ..Pick::default()
            });
        };
        self.expect(")").map(|()| pick)
    }

    fn name(&mut self) -> Option<String> {
        if self.rest().starts_with('"') {
            return self.quoted('"').map(str::to_owned);
        }
        let (word, after) = self.next_word();
        self.0 = after;
        let name = word.to_ascii_lowercase();
        let is_value = KEYWORDS.contains(&name.as_str()) || name.starts_with("current_");
        (!is_value && name.starts_with(|c: char| !c.is_ascii_digit())).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_pick_are_one() {
        let pick = Pick::parse("(j->'a'->>'b')::int").unwrap();
        assert_eq!(pick.steps, ["a", "b"].map(|name| Step::Field(name.into())));
        for same in [
            "CAST(J -> 'a' ->> 'b' AS INTEGER)",
            " (((\"j\")->'a')->>'b') :: int4\n",
        ] {
            assert_eq!(Pick::parse(same).as_ref(), Some(&pick), "{same}");
        }
        assert_eq!(
            Pick::parse("j#>>'{a, b}'"),
            Pick::parse("json_extract_path_text(j, 'a', 'b')")
        );
        assert_eq!(
            Type::parse("timestamp(3) with time zone"),
            Type::parse("timestamptz(3)")
        );
        assert_eq!(
            Type::parse("character varying(5) COLLATE pg_catalog.\"C\""),
            Type::parse("varchar(5)")
        );
    }

    #[test]
    fn anything_more_is_left_to_the_database() {
        let deep = format!("{}j{}", "(".repeat(100_000), ")".repeat(100_000));
        let others = [
            "j->>'a'::int",
            "(j->>'a')::int + 1",
            "(j->>'a')::int[]",
            "(j->>'a')::int::text",
            "j->>'a''b'",
            "j->>'a\\'",
            "j->>'a'->'b'",
            "j->-1",
            "j->1.5",
            "j#>>'{a,0}'",
            "j#>>'{}'",
            "user",
            "1",
            "a b",
            "a -- c",
            "lower(a)",
            "new.a",
            "a::float(24)",
            "a::interval",
            "a::\"char\"",
            "é",
            "",
            &deep,
        ];
        for other in others {
            assert_eq!(
                Pick::parse(other),
                None,
                "{}",
                &other[..other.len().min(30)]
            );
        }
    }
}
