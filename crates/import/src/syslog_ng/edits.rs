//! Translates rewrite rules and parsers. A pipeline file has them as filters that change the
//! message.

use super::condition::Condition;
use super::objects::Objects;
use super::options;
use super::pattern::Pattern;
use super::settings::DriverSettings;
use super::syntax::{NodeKind, SyntaxNode};
use crate::document::Map;
use crate::options::OptionTable;
use crate::span::Spanned;

impl Objects<'_> {
    /// The call that a statement consists of, if `table` honours it.
    fn rule<'n>(&self, nodes: &'n [SyntaxNode], table: &OptionTable) -> Option<&'n SyntaxNode> {
        let [
            call @ SyntaxNode {
                kind: NodeKind::Call(name, _),
                span,
            },
        ] = nodes
        else {
            return self.reporter.fail(
                nodes.last()?.span,
                "this is not one rule",
                "write each like `name(...);`",
            );
        };
        table.check(self.reporter, name, *span)?;
        Some(call)
    }

    pub fn rewrite(&self, nodes: &[SyntaxNode]) -> Option<Condition> {
        let call = self.rule(nodes, &options::REWRITES)?;
        let kind = call.keyword();
        let (count, table) = match kind.as_str() {
            "set" => (1, &options::REWRITE),
            "unset" => (0, &options::REWRITE),
            _ => (2, &options::SUBST),
        };
        let (texts, rest) = call.arguments().split_at_checked(count).or_else(|| {
            self.reporter.fail(
                call.span,
                format!("`{kind}()` lacks an argument"),
                "put its texts first, in quotes",
            )
        })?;
        let settings = DriverSettings::read(rest, table, call.span, self.reporter);
        let name = settings
            .text("value")
            .unwrap_or(Spanned::new("MESSAGE".into(), call.span));
        let name = name.map(|name| name.trim_start_matches('$').to_owned());
        let edit = Condition::Edit(match texts {
            [value] => Map::of(
                "set",
                Map::of("name", name).with("value", self.operand(value)?),
            ),
            [pattern, template] => Map::of(
                "replace",
                Map::of("name", name).and(self.subst(pattern, template, &settings)?),
            ),
            _ => Map::of("unset", name),
        });
        Some(match settings.last("condition") {
            Some(test) => self
                .expression(test.arguments(), test.span, 0)?
                .and(edit)
                .or(Condition::ALWAYS),
            None => edit,
        })
    }

    fn subst(
        &self,
        pattern: &SyntaxNode,
        template: &SyntaxNode,
        settings: &DriverSettings<'_>,
    ) -> Option<Map> {
        let text = pattern.value();
        let text = text.or_else(|| {
            self.reporter.fail(
                pattern.span,
                "`subst()` needs a pattern",
                "put it first, in quotes",
            )
        })?;
        let pattern = Pattern::read(text, settings, "pcre");
        if pattern.kind == "glob" {
            return self.reporter.fail(
                settings.span,
                "`subst()` cannot take a glob",
                "use `type(pcre)`",
            );
        }
        Some(
            Map::of("pattern", pattern.regex.clone())
                .with("template", self.operand(template)?.template)
                .with_some("global", pattern.flags.has("global").then_some(true))
                .with_some("store", (!pattern.has_groups()).then_some(false)),
        )
    }

    pub fn parser(&self, nodes: &[SyntaxNode]) -> Option<Condition> {
        let call = self.rule(nodes, &options::PARSERS)?;
        let kind = call.keyword();
        let (key, table) = match kind.as_str() {
            "json-parser" => ("parse_json", &options::JSON_PARSER),
            _ => ("parse_pairs", &options::KV_PARSER),
        };
        let settings = DriverSettings::read(call.arguments(), table, call.span, self.reporter);
        let template = settings
            .text("template")
            .unwrap_or(Spanned::new("$MESSAGE".into(), call.span));
        let parser = Map::of("template", self.template(template)?)
            .with_some("prefix", settings.text("prefix"))
            .with_some("marker", settings.text("marker"))
            .with_some("value_separator", settings.text("value-separator"))
            .with_some("pair_separator", settings.text("pair-separator"));
        Some(Condition::Edit(Map::of(key, parser)))
    }
}
