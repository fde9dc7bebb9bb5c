//! Narrows a move down to one commit. It knows commits by their positions, and nothing of jobs or git.
//!
//! A range of 100 commits may hold only 12 that change the job. Only those are probed, so it takes four steps and not seven.
//! That list is a prediction, and only picks the next probe: the search ends when the span's ends are neighbours.

use std::collections::BTreeSet;

use crate::budgeted::Halt;

/// How two commits are compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// Their stored samples, whenever those were taken. A machine that drifts can mislead.
    Stored,
    /// Samples that are taken in turns, until the comparison is decided.
    Pairs,
}

pub trait Prober {
    /// Measures a commit unless it has a result. False if the job fails there. `left` is the number of untested versions.
    fn works_at(&mut self, commit: usize, left: usize) -> Result<bool, Halt>;
    /// Whether one result counts for both commits.
    fn is_same(&mut self, commits: [usize; 2]) -> Result<bool, Halt>;
    /// How far the metric rises, if it moves past its tolerance and the noise. The shifts of neighbouring spans add up.
    fn shift(&mut self, commits: [usize; 2], evidence: Evidence) -> Result<Option<f64>, Halt>;
}

#[derive(Clone)]
pub struct Search {
    /// For each commit, whether it is predicted to change the job.
    pub changes: Vec<bool>,
    /// The commits at which the job fails, or is the same as at one where it does.
    pub failed: BTreeSet<usize>,
    /// The move lies after the first of these commits, and no later than the second.
    pub span: [usize; 2],
    /// 1 if a rise is sought, and -1 for a fall.
    pub sign: f64,
}

impl Search {
    /// How far the metric moves in the sought direction, if it does.
    pub fn shift(
        &self,
        prober: &mut dyn Prober,
        commits: [usize; 2],
        evidence: Evidence,
    ) -> Result<Option<f64>, Halt> {
        let shift = if commits[0] < commits[1] { prober.shift(commits, evidence)? } else { None };
        Ok(shift.map(|rise| rise * self.sign).filter(|size| *size > 0.0))
    }

    /// As [`Search::narrow`], but it passes over a move that a later commit undoes, if the lasting one lies elsewhere.
    pub fn find(&mut self, prober: &mut dyn Prober, evidence: Evidence) -> Result<bool, Halt> {
        let [first, last] = self.span;
        let is_split = self.narrow(prober, evidence)?;
        let (found, size) = (self.span, self.shift(prober, self.span, Evidence::Stored)?.unwrap_or_default());
        let whole = self.shift(prober, [first, last], Evidence::Stored)?.unwrap_or(f64::MAX);
        let mut back = Self { span: [found[1], last], sign: -self.sign, ..self.clone() };
        if back.shift(prober, back.span, Evidence::Stored)?.is_none_or(|undone| undone < size / 4.0) {
            return Ok(is_split);
        }
        back.narrow(prober, evidence)?;
        for rest in [[back.span[1], last], [first, found[0]]] {
            if self.shift(prober, rest, Evidence::Stored)?.is_some_and(|size| size >= whole / 2.0) {
                (self.span, self.failed) = (rest, back.failed);
                return self.find(prober, evidence);
            }
        }
        Ok(is_split)
    }

    /// The untested commits within the span that start a version.
    fn versions(&self) -> impl DoubleEndedIterator<Item = usize> {
        (self.span[0] + 1..self.span[1])
            .filter(|commit| self.changes[*commit] && !self.failed.contains(commit))
    }

    /// The middle of the longest stretch of these commits that no failure breaks. A failure's neighbours are likely to fail too.
    fn middle(&self, commits: impl Iterator<Item = usize>) -> Option<usize> {
        let commits = Vec::from_iter(commits);
        let stretches = commits.chunk_by(|&one, &other| self.failed.range(one..other).next().is_none());
        stretches.max_by_key(|stretch| stretch.len()).map(|stretch| stretch[stretch.len() / 2])
    }

    fn next_probe(&self) -> Option<usize> {
        let [start, end] = self.span;
        let untested = || (start + 1..end).filter(|commit| !self.failed.contains(commit));
        // Where the prediction holds, the first and the last choice cost nothing: they share a result with an end.
        if self.changes[end] {
            self.middle(self.versions()).or_else(|| untested().next_back())
        } else {
            self.versions().next_back().or_else(|| self.middle(untested()))
        }
    }

    /// Whether more of the span's move lies before a commit than after it. `None` if neither half shows any.
    fn lies_before(
        &self,
        prober: &mut dyn Prober,
        middle: usize,
        evidence: Evidence,
    ) -> Result<Option<bool>, Halt> {
        let [start, end] = self.span;
        let first = self.shift(prober, [start, middle], evidence)?;
        // The second half's pairs are needless once the first holds most of the move.
        if let Some(first) = first.filter(|_| evidence == Evidence::Pairs)
            && self.shift(prober, self.span, Evidence::Stored)?.is_some_and(|whole| first >= whole / 2.0)
        {
            return Ok(Some(true));
        }
        let second = self.shift(prober, [middle, end], evidence)?;
        Ok(first.or(second).map(|_| first >= second))
    }

    /// Narrows the span for as long as it can be split. False if it ends because neither half shows the move.
    fn narrow(&mut self, prober: &mut dyn Prober, evidence: Evidence) -> Result<bool, Halt> {
        while let Some(middle) = self.next_probe() {
            let [start, end] = self.span;
            if !prober.works_at(middle, self.versions().count())? {
                let same =
                    (middle + 1..end).take_while(|&commit| self.changes[middle] && !self.changes[commit]);
                self.failed.extend(Vec::from_iter(same).into_iter().chain([middle]));
                continue;
            }
            let mut lies_before = match (prober.is_same([start, middle])?, prober.is_same([middle, end])?) {
                (false, false) => self.lies_before(prober, middle, evidence)?,
                (_, is_as_end) => Some(is_as_end),
            };
            if lies_before.is_none() && evidence == Evidence::Stored {
                lies_before = self.lies_before(prober, middle, Evidence::Pairs)?;
            }
            let Some(lies_before) = lies_before else { return Ok(false) };
            self.span[usize::from(lies_before)] = middle;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each commit's version and value. A version that fails has no value.
    struct History {
        commits: Vec<(usize, Option<f64>)>,
        measured: BTreeSet<usize>,
    }

    impl Prober for History {
        fn works_at(&mut self, commit: usize, _: usize) -> Result<bool, Halt> {
            self.measured.insert(self.commits[commit].0);
            Ok(self.commits[commit].1.is_some())
        }

        fn is_same(&mut self, [one, other]: [usize; 2]) -> Result<bool, Halt> {
            Ok(self.commits[one].0 == self.commits[other].0)
        }

        fn shift(&mut self, commits: [usize; 2], _: Evidence) -> Result<Option<f64>, Halt> {
            let [before, after] = commits.map(|commit| self.commits[commit].1.unwrap());
            Ok(Some(after - before).filter(|rise| rise.abs() > 5.0))
        }
    }

    /// Gives the span, whether it could be split to the end, and how many versions were measured beside the ends.
    fn search(
        commits: Vec<(usize, Option<f64>)>,
        is_predicted: impl Fn(usize) -> bool,
    ) -> ([usize; 2], bool, usize) {
        let (last, is_change) = (commits.len() - 1, |at: usize| at > 0 && commits[at].0 != commits[at - 1].0);
        let changes = (0..=last).map(|at| is_change(at) && is_predicted(at)).collect();
        let mut search = Search { changes, failed: BTreeSet::new(), span: [0, last], sign: 1.0 };
        let mut history = History { measured: [0, commits[last].0].into(), commits };
        let is_split = search.find(&mut history, Evidence::Stored).ok().unwrap();
        (search.span, is_split, history.measured.len() - 2)
    }

    #[test]
    fn every_culprit_is_found_in_logarithmic_steps_and_even_if_the_prediction_is_wrong() {
        for culprit in (5..160).step_by(5) {
            let commits = || {
                Vec::from_iter((0..160).map(|at| (at / 5, Some(if at < culprit { 100.0 } else { 150.0 }))))
            };
            let (span, _, measured) = search(commits(), |_| true);
            assert!(span == [culprit - 1, culprit] && measured <= 5, "{culprit}: {span:?} in {measured}");
            let (span, _, measured) = search(commits(), |at| at % 35 == 0);
            assert!(span == [culprit - 1, culprit] && measured <= 9, "{culprit}: {span:?} in {measured}");
        }
    }

    #[test]
    fn failures_are_stepped_over_and_widen_the_span_only_beside_the_move() {
        let with_culprit = |culprit| {
            let value =
                move |at| Some(if at < culprit { 100.0 } else { 150.0 }).filter(|_| !(28..36).contains(&at));
            search((0..64).map(|at| (at / 2, value(at))).collect(), |_| true).0
        };
        assert_eq!([with_culprit(10), with_culprit(50), with_culprit(30)], [[9, 10], [49, 50], [27, 36]]);
    }

    #[test]
    fn a_spike_that_is_undone_is_passed_over_for_the_step_that_lasts() {
        for step in [4, 27] {
            let value =
                |at| if at < step { 100.0 } else { 150.0 } + if (12..20).contains(&at) { 200.0 } else { 0.0 };
            assert_eq!(
                search((0..32).map(|at| (at, Some(value(at)))).collect(), |_| true).0,
                [step - 1, step]
            );
        }
    }

    #[test]
    fn the_larger_of_two_steps_is_found_and_a_slope_stays_a_range() {
        let steps = (0..32).map(|at| {
            (at, Some(100.0 + f64::from(u8::from(at >= 5)) * 10.0 + f64::from(u8::from(at >= 20)) * 40.0))
        });
        assert_eq!(search(steps.collect(), |_| true).0, [19, 20]);
        let (span, is_split, _) = search((0..32).map(|at| (at, Some(100.0 + at as f64))).collect(), |_| true);
        assert!(!is_split && (6..=10).contains(&(span[1] - span[0])), "{span:?}");
    }
}
