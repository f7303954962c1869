//! A kind's templates: `{NAME}`, `{NAME:-default}`, and `{{` for a brace.

use std::collections::BTreeMap;

use crate::base::env::Env;

pub struct Values<'a> {
    /// Alone in a word these become that many words; inside one they are joined by spaces.
    pub lists: BTreeMap<&'a str, Vec<String>>,
    /// Every other name.
    pub variables: Env,
}

impl Values<'_> {
    pub fn words(&self, templates: &[String]) -> Result<Vec<String>, String> {
        let mut words = Vec::new();
        for template in templates {
            let name = template.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            match name.and_then(|name| self.lists.get(name)) {
                Some(list) => words.extend_from_slice(list),
                None => words.push(self.fill(template)?),
            }
        }
        Ok(words)
    }

    /// What is put in is never read as a template again.
    pub fn fill(&self, template: &str) -> Result<String, String> {
        let (mut filled, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once('{') {
            filled += &before.replace("}}", "}");
            if let Some(after) = after.strip_prefix('{') {
                filled.push('{');
                rest = after;
                continue;
            }
            let field;
            (field, rest) = after
                .split_once('}')
                .ok_or_else(|| format!("`{template}` lacks a closing brace"))?;
            let (name, default) =
                field.split_once(":-").map_or((field, None), |(n, d)| (n, Some(d.into())));
            let value = self
                .lists
                .get(name)
                .map(|list| list.join(" "))
                .or_else(|| self.variables.text(name));
            filled += &value.or(default).ok_or_else(|| format!("{name} is not set"))?;
        }
        Ok(filled + &rest.replace("}}", "}"))
    }
}
