//! Judges each scenario on a third-party server as a whole: its cause, and its first advice. Pure.

use serde::{Deserialize, Serialize};
use throttletrace_tests::markdown::table;
use throttletrace_tests::report::Report;

use crate::change::Change;
use crate::scenario::Scenario;
use crate::score::Scored;
use crate::table::share;
use crate::trial::{Advised, Trial, millicores};

#[derive(Clone, Deserialize, Serialize)]
pub struct Case {
    pub name: String,
    #[serde(skip)]
    pub is_for_first_sight: bool,
    is_the_limits: bool,
    /// A setting is known that ends its failures at the same limit.
    has_a_cure: bool,
    misleads: bool,
    has_the_cause: bool,
    first: Option<Change>,
    /// `None` if it has not been tried. Where no limit is at fault, it must only not blame one.
    first_is_right: Option<bool>,
    advised: Option<u64>,
    smallest: Option<u64>,
}

impl Case {
    /// `None` for our own servers, and where a limit is at fault but there was no trial.
    pub fn new(
        scenario: &Scenario,
        scored: &Scored,
        report: &Report,
        trial: Option<&Trial>,
    ) -> Option<Self> {
        scenario.recipe()?;
        let first = Change::first(report);
        let first_is_right = match (scenario.truth.is_limit(), &first) {
            (true, Some(change)) => trial?.verdict_on(change, scenario),
            (true, None) => trial.map(|_| Some(false))?,
            (false, _) => Some(!first.as_ref().is_some_and(Change::blames_the_limit)),
        };
        Some(Self {
            name: scenario.name.into(),
            is_for_first_sight: scenario.first_sight,
            is_the_limits: scenario.truth.is_limit(),
            has_a_cure: !scenario.cure.is_empty(),
            misleads: scored.misleads(),
            has_the_cause: scored.has_the_cause(),
            first,
            first_is_right,
            advised: Advised::new(report).limit,
            smallest: trial.and_then(|trial| trial.smallest_millicores),
        })
    }

    fn is_right(&self) -> bool {
        self.has_the_cause && self.first_is_right == Some(true)
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.advised? as f64 / self.smallest? as f64)
    }

    fn is_mended_for_free(&self) -> bool {
        matches!(self.first, Some(Change::Settings(_))) && self.first_is_right == Some(true)
    }

    fn cells(&self) -> [String; 8] {
        let cause = match (self.misleads, self.has_the_cause) {
            (true, _) => "WRONG",
            (_, true) => "right",
            _ => "missed",
        };
        let result = match (self.is_the_limits, self.first_is_right) {
            (_, None) => "not tried",
            (true, Some(true)) => "ends them",
            (true, Some(false)) => "they go on",
            (false, Some(true)) => "spares the limit",
            (false, Some(false)) => "blames the limit",
        };
        let limit = |value| self.smallest.map_or(String::new(), |_| millicores(value));
        [
            self.name.clone(),
            cause.into(),
            (self.first.as_ref()).map_or("none".into(), Change::to_string),
            result.into(),
            if self.is_right() { "yes" } else { "no" }.into(),
            limit(self.advised),
            limit(self.smallest),
            self.ratio().map_or(String::new(), |it| format!("{it:.2}")),
        ]
    }
}

fn column<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> [String; 4] {
    let of = |among: fn(&Case) -> bool, good: fn(&Case) -> bool| {
        let among = cases.clone().filter(|case| among(case));
        share(
            among.clone().filter(|case| good(case)).count() as u32,
            among.count() as u32,
        )
    };
    let ratios = || cases.clone().filter_map(Case::ratio);
    let near = of(
        |case| case.ratio().is_some(),
        |case| case.ratio().is_some_and(|it| (1.0..=2.0).contains(&it)),
    );
    [
        of(|_| true, |case| case.misleads),
        of(|_| true, Case::is_right),
        match ratios().reduce(f64::min).zip(ratios().reduce(f64::max)) {
            Some((least, most)) => format!("{least:.2} to {most:.2} times; 1 to 2 in {near}"),
            None => near,
        },
        of(|case| case.has_a_cure, Case::is_mended_for_free),
    ]
}

pub fn figures(cases: &[Case], at_first_sight: &[Case]) -> String {
    let all = column(cases.iter());
    let fresh = column(at_first_sight.iter());
    let names = [
        ("`measured`, and wrong", "0"),
        (
            "Right cause, and the first advice ends the failures",
            "90%; 80% at first sight",
        ),
        (
            "The advised limit, against the smallest that passes",
            "1 to 2 times",
        ),
        (
            "A fix at the same limit comes first and passes, where GC, JIT or a pool burns the quota",
            "75%",
        ),
    ];
    let rows = (names.into_iter().zip(all).zip(fresh))
        .map(|(((what, goal), all), fresh)| [what.into(), fresh, all, goal.into()]);
    let head = [
        "On third-party servers",
        "At first sight",
        "All scenarios, after tuning",
        "Goal",
    ];
    table(head, &Vec::from_iter(rows))
}

pub fn rows(cases: &[Case]) -> String {
    let head = [
        "Scenario",
        "Cause",
        "First advice",
        "Result",
        "Right",
        "Advised",
        "Smallest",
        "Ratio",
    ];
    table(head, &Vec::from_iter(cases.iter().map(Case::cells)))
}

pub fn render(cases: &[Case], at_first_sight: &[Case]) -> String {
    format!("{}\n{}", figures(cases, at_first_sight), rows(cases))
}
