//! Profile expressions, such as `prod & (eu | !cloud)`.

/// This limit bounds the parser's recursion.
const MAX_DEPTH: usize = 64;
const OPERATORS: [char; 5] = ['!', '&', '|', '(', ')'];

type Verdict = Result<bool, &'static str>;

pub(super) fn holds(expression: &str, active: &[String]) -> Verdict {
    let mut parser = Parser { rest: expression, active };
    let verdict = parser.chain(0)?;
    if parser.rest.trim().is_empty() { Ok(verdict) } else { Err("expected `&`, `|` or its end") }
}

struct Parser<'a> {
    rest: &'a str,
    active: &'a [String],
}

impl Parser<'_> {
    fn take(&mut self, operator: char) -> bool {
        self.rest.trim_start().strip_prefix(operator).map(|rest| self.rest = rest).is_some()
    }

    /// Parses operands joined by `&` or by `|`. As in Spring, neither binds tighter than the other.
    fn chain(&mut self, depth: usize) -> Verdict {
        let (mut verdict, mut joint) = (self.operand(depth)?, None);
        while let Some(operator) = ['&', '|'].into_iter().find(|&operator| self.take(operator)) {
            if *joint.get_or_insert(operator) != operator {
                return Err("`&` and `|` together need parentheses");
            }
            let next = self.operand(depth)?;
            verdict = if operator == '&' { verdict && next } else { verdict || next };
        }
        Ok(verdict)
    }

    fn operand(&mut self, depth: usize) -> Verdict {
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply");
        }
        if self.take('!') {
            return self.operand(depth + 1).map(|verdict| !verdict);
        }
        if self.take('(') {
            let verdict = self.chain(depth + 1)?;
            return if self.take(')') { Ok(verdict) } else { Err("a `(` lacks its `)`") };
        }
        let text = self.rest.trim_start();
        let end = text.find(|c: char| c.is_whitespace() || OPERATORS.contains(&c));
        let (name, rest) = text.split_at(end.unwrap_or(text.len()));
        if name.is_empty() {
            return Err("a profile's name is missing; in YAML, quote a value that starts with `!`");
        }
        self.rest = rest;
        Ok(self.active.iter().any(|profile| profile == name))
    }
}
