//! Joining the shards of a sweep.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::files::Files;
use super::tally::Tally;
use super::{Results, Seeds, Shard, Swept};
use crate::input::Stored;
use crate::{InputError, VERSION};

const PROGRESS: &str = "progress";

/// One shard's results, and the file that they came from.
struct ShardResults {
    file: Stored,
    shard: Shard,
    swept: Swept,
    results: Results,
}

impl Results {
    /// Joins the JSON results of every shard of one sweep into those that it would have had whole.
    ///
    /// Gives `None` if none of the files holds the results of a search.
    pub fn merge(
        paths: &[impl AsRef<Path>],
        compares_variables: bool,
    ) -> Result<Option<Self>, InputError> {
        let files = paths.iter().map(|path| {
            let file = Stored::read(path.as_ref())?;
            Ok((file.parse::<Value>("a report, or it is cut short")?, file))
        });
        let files = files.collect::<Result<Vec<_>, InputError>>()?;
        if files.iter().all(|(json, _)| json.get("fault_hits").is_none()) {
            return Ok(None);
        }
        let pieces = files.into_iter().map(ShardResults::new).collect::<Result<Vec<_>, _>>()?;
        for (piece, path) in pieces.iter().zip(paths) {
            if !piece.results.interrupted && path.as_ref().with_extension(PROGRESS).exists() {
                let shard = piece.shard;
                return Err(piece.file.error(format!(
                    "it is out of date: shard {shard} was begun again, and has not finished"
                )));
            }
        }
        join(&pieces, compares_variables).map(Some)
    }

    /// The name of its file in a folder of results.
    pub fn file_name(&self) -> String {
        self.sweep.as_ref().map_or("explore.json".into(), |it| stem(it.shard) + ".json")
    }

    /// The name of the file there that holds a sweep's runs until it has finished.
    pub fn progress_file_name(shard: Option<Shard>) -> String {
        format!("{}.{PROGRESS}", stem(shard))
    }
}

fn stem(shard: Option<Shard>) -> String {
    shard.map_or("sweep".into(), |Shard { number, of }| format!("shard-{number}-of-{of}"))
}

fn join(pieces: &[ShardResults], compares_variables: bool) -> Result<Results, InputError> {
    let first = pieces.first().ok_or_else(|| InputError::new("merge", "no shard was given"))?;
    let mut by_number = BTreeMap::new();
    for piece in pieces {
        piece.check_belongs_with(first, compares_variables)?;
        if let Some(earlier) = by_number.insert(piece.shard.number, piece) {
            let (shard, earlier) = (piece.shard, &earlier.file.origin);
            return Err(piece
                .file
                .error(format!("shard {shard} is repeated; {earlier} is that one too")));
        }
    }
    let of = first.shard.of;
    let missing = (1..=of).filter(|number| !by_number.contains_key(number));
    let mut named: Vec<_> = missing.take(10).map(|number| format!("{number}/{of}")).collect();
    if !named.is_empty() {
        let others = of as usize - by_number.len() - named.len();
        named.extend((others > 0).then(|| format!("and {others} more")));
        return Err(first.file.error(format!("its sweep is missing shard {}", named.join(", "))));
    }
    let mut files = Files::default();
    by_number.values().flat_map(|it| it.results.inputs.clone()).for_each(|it| files.join(it.files));
    if let Some(name) = files.conflict() {
        let path = Path::new(".").join(name);
        let why = format!("the runs of its sweep did not all have the same {}", path.display());
        return Err(first.file.error(why));
    }
    let mut tally = Tally::default();
    by_number.values().for_each(|piece| tally.add(piece.results.clone().into_tally()));
    let not_run = by_number.values().flat_map(|piece| piece.swept.not_run.clone()).collect();
    let sweep = Some(Swept { shard: None, not_run, ..first.swept });
    let interrupted = pieces.iter().any(|piece| piece.results.interrupted);
    let mut whole =
        Results { sweep, interrupted, inputs: None, ..first.results.clone() }.with(tally);
    // Of a shard that does not say what it met, nobody can say what it never did.
    whole.met.take_if(|_| pieces.iter().any(|piece| piece.results.met.is_none()));
    Ok(whole)
}

impl ShardResults {
    fn new((json, file): (Value, Stored)) -> Result<Self, InputError> {
        if json["version"].as_u64().is_some_and(|version| version != u64::from(VERSION)) {
            return Err(file.error(format!("this verbsim reads only results of version {VERSION}")));
        }
        let results: Results = file.parse("a result of sweep --shard")?;
        let Some(swept @ Swept { shard: Some(shard), .. }) = results.sweep.clone() else {
            return Err(file.error("this is not a shard; only sweep --shard writes those"));
        };
        let share = swept.seeds.share(Some(shard)).map_or(0, Seeds::count);
        if !results.adds_up() || !swept.not_run.is_empty() && !results.interrupted {
            return Err(file.error(format!("its runs do not add up to the shard's {share} seeds")));
        }
        Ok(Self { file, shard, swept, results })
    }

    fn check_belongs_with(&self, other: &Self, compares_variables: bool) -> Result<(), InputError> {
        let variables =
            self.results.difference_of_variables(&other.results).filter(|_| compares_variables);
        let variables =
            variables.map(|how| how + "; if no program heeds that, add --ignore-variables");
        match self.results.difference(&other.results).or(variables) {
            Some(how) => Err(self
                .file
                .error(format!("it does not belong with {}: it {how}", other.file.origin))),
            None => Ok(()),
        }
    }
}
