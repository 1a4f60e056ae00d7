//! How `compare` shows what it found: for one pair, as a table of many, or as JSON.

use super::fold::{Fold, Folding};
use super::terminal::{self, BAD, GOOD, count, number, plain};
use crate::report::{Comparison, Errors, Mismatch};
use crate::tensor::bracketed;
use anyhow::Result;
use serde::Serialize;
use std::io::Write;

/// What `--json` says of one pair.
#[derive(Serialize)]
pub struct PairJson<'a> {
    name: &'a str,
    count: Option<usize>,
    passed: bool,
    problem: Option<&'a str>,
    mismatches: Option<u64>,
    off_by_one: Option<u64>,
    max_abs_error: Option<f64>,
    rmse: Option<f64>,
    sqnr_db: Option<f64>,
    worst_row_sqnr_db: Option<f64>,
    cosine: Option<f64>,
    zeroed: Option<u64>,
    first_mismatches: &'a [Mismatch],
}

pub fn to_json(Comparison { name, count, errors, problem, passed }: &Comparison) -> PairJson<'_> {
    let (errors, found) = (errors.as_ref(), errors.as_ref().map(|errors| errors.found));
    PairJson {
        name,
        count: *count,
        passed: *passed,
        problem: problem.as_deref(),
        mismatches: found.map(|it| it.mismatches),
        off_by_one: found.map(|it| it.off_by_one),
        max_abs_error: found.map(|it| it.max_error),
        rmse: errors.map(|it| it.rmse),
        sqnr_db: errors.map(|it| it.sqnr_db),
        worst_row_sqnr_db: errors.map(|it| it.worst_row.1),
        cosine: errors.map(|it| it.cosine),
        zeroed: found.map(|it| it.zeroed),
        first_mismatches: errors.map_or(&[], |errors| &errors.first),
    }
}

fn verdict(passed: bool) -> String {
    if passed { format!("{GOOD}PASS{GOOD:#}") } else { format!("{BAD}FAIL{BAD:#}") }
}

pub fn describe(out: &mut dyn Write, comparison: &Comparison, min_sqnr: Option<f64>, axis: Option<i64>) -> Result<()> {
    let unit = axis.map_or("row".into(), |axis| format!("index of axis {axis}"));
    let (verdict, problem) = (verdict(comparison.passed), comparison.problem.as_deref().map(plain));
    let Some(Errors { found, rmse, sqnr_db, cosine, worst_row: (row, row_db), first, histogram, .. }) =
        &comparison.errors
    else {
        return Ok(writeln!(out, "{verdict}: {}", problem.unwrap_or("the bytes are the same".into()))?);
    };
    let total = comparison.count.unwrap_or(0);
    let share = |n: u64| format!("{} of {} ({}%)", count(n), count(total), number(100.0 * n as f64 / total as f64));
    let finding = match min_sqnr {
        Some(_) if found.nonfinite_mismatches > 0 => {
            format!("{} NaN or infinite values differ", count(found.nonfinite_mismatches))
        }
        Some(least) => format!("the SQNR is {sqnr_db:.2} dB, and {least} is asked for"),
        None if found.mismatches > 0 => format!("{} values differ", share(found.mismatches)),
        None => format!(
            "all {} values are {}",
            count(total),
            if found.max_error > 0.0 { "within tolerance" } else { "equal" }
        ),
    };
    writeln!(out, "{verdict}: {finding}{}", problem.map_or(String::new(), |problem| format!(", and {problem}")))?;
    if found.max_error > 0.0 {
        writeln!(out, "  error       at most {}, RMS {}", number(found.max_error), number(*rmse))?;
        writeln!(
            out,
            "  SQNR        {sqnr_db:.2} dB; the worst {unit}, {row}, has {row_db:.2} dB\n  cosine      {cosine:.6}"
        )?;
        for (name, n) in
            [("off by one", found.off_by_one), ("zeroed", found.zeroed)].into_iter().filter(|(_, n)| *n > 0)
        {
            writeln!(out, "  {name:<12}{}", share(n))?;
        }
    }
    histogram.iter().try_for_each(|histogram| terminal::histogram(out, "B - A", histogram))?;
    if !first.is_empty() && !comparison.passed {
        let rows = first.iter().map(|it| vec![format!("  {}", bracketed(&it.index)), it.a.clone(), it.b.clone()]);
        writeln!(out)?;
        terminal::table(out, &["  first mismatches", "A", "B"], 1..3, &Vec::from_iter(rows))?;
    }
    Ok(())
}

/// `all` has the worst first, and a row of several tensors shows the worst of those.
pub fn tabulate(
    out: &mut dyn Write,
    all: &[Comparison],
    folding: Folding,
    unjudged: bool,
    sizes: Option<[String; 2]>,
) -> Result<()> {
    let unjudged = unjudged
        && all
            .iter()
            .all(|it| it.problem.is_none() && it.errors.as_ref().is_none_or(|it| it.found.nonfinite_mismatches == 0));
    let row = |Fold { name, items }: Fold<Comparison>| {
        let it = items[0];
        let figures = it.errors.as_ref().map(|Errors { found, sqnr_db, worst_row, .. }| {
            [
                format!("{sqnr_db:.2}"),
                format!("{:.2}", worst_row.1),
                number(found.max_error),
                count(found.mismatches),
                count(found.zeroed),
            ]
        });
        let note = it.problem.clone().unwrap_or(if it.passed || unjudged { "" } else { "FAIL" }.into());
        [&[name], &figures.unwrap_or_default()[..], &[note]].concat()
    };
    let headings = ["tensor", "SQNR dB", "worst row", "max error", "differ", "zeroed", ""];
    folding.table(
        out,
        &headings,
        1..6,
        &Vec::from_iter(folding.fold(all, |it| (&it.name, it.passed)).into_iter().map(row)),
    )?;
    let measured =
        || all.iter().filter_map(|it| Some((&it.name, it.errors.as_ref()?))).filter(|(_, it)| it.found.max_error > 0.0);
    if measured().count() > 1 {
        let [signal, noise] = [0, 1].map(|side| measured().map(|(_, errors)| errors.energies[side]).sum::<f64>());
        writeln!(
            out,
            "\nThe tensors that differ have an SQNR of {:.2} dB together. The worst are:",
            10.0 * (signal / noise).log10()
        )?;
        measured()
            .take(3)
            .try_for_each(|(name, errors)| writeln!(out, "  {:.2} dB  {}", errors.sqnr_db, plain(name)))?;
    }
    sizes.iter().try_for_each(|[a, b]| writeln!(out, "A has {a}; B has {b}"))?;
    let passed = all.iter().filter(|it| it.passed).count();
    if unjudged && passed < all.len() {
        let differing = count(all.len() - passed);
        return Ok(writeln!(
            out,
            "{differing} of {} tensors differ, as codes do; --min-sqnr sets a limit",
            count(all.len())
        )?);
    }
    Ok(writeln!(out, "{}: {} of {} tensors pass", verdict(passed == all.len()), count(passed), count(all.len()))?)
}
