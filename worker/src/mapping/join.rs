//! Joins a batch to a lookup table in memory. The output is in the batch's order, then the lookup's.

use std::collections::HashMap;

use arrow::{
    array::{Array, ArrayRef, AsArray, UInt32Array, UInt32Builder},
    compute::{cast, take, take_arrays},
    datatypes::DataType,
    record_batch::RecordBatch,
    row::{RowConverter, SortField},
};
use datafusion::{
    common::{self, NullEquality, plan_datafusion_err},
    execution::SessionState,
    logical_expr::{self, JoinType},
};
use itertools::Itertools;

use super::step::{Fault, Formula, Rows, evaluate_keys};

pub struct Join {
    lookup: RecordBatch,
    lookup_is_left: bool,
    keys: Vec<Formula>,
    converter: RowConverter,
    /// The lookup's rows by key. Without keys, all of them are under the empty one.
    matches: HashMap<Box<[u8]>, Vec<u32>>,
    /// The rest of the ON clause.
    condition: Option<Formula>,
    keeps_unmatched: bool,
}

impl Join {
    pub fn new(
        plan: &logical_expr::Join,
        lookup: RecordBatch,
        lookup_is_left: bool,
        state: &SessionState,
    ) -> common::Result<Self> {
        let (left, right) = (plan.left.schema(), plan.right.schema());
        let mut keys: Vec<_> = plan.on.iter().map(|pair| Formula::new(&pair.0, left, state)).try_collect()?;
        let mut lookup_keys: Vec<_> = plan.on.iter().map(|pair| Formula::new(&pair.1, right, state)).try_collect()?;
        if lookup_is_left {
            std::mem::swap(&mut keys, &mut lookup_keys);
        }
        let columns = evaluate_keys(&lookup_keys, &lookup).map_err(|fault| plan_datafusion_err!("{}", fault.cause))?;
        let converter = RowConverter::new(columns.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let encoded = converter.convert_columns(&columns)?;
        let nulls = columns.iter().filter_map(Array::logical_nulls).collect_vec();
        let mut matches = HashMap::<_, Vec<_>>::new();
        for row in 0..lookup.num_rows() {
            if plan.null_equality == NullEquality::NullEqualsNull || nulls.iter().all(|nulls| nulls.is_valid(row)) {
                let key = if columns.is_empty() { &[] } else { encoded.row(row).data() };
                matches.entry(key.into()).or_default().push(row as u32);
            }
        }
        let both = left.join(right)?;
        let condition = plan.filter.as_ref().map(|filter| Formula::new(filter, &both, state)).transpose()?;
        let keeps_unmatched = plan.join_type != JoinType::Inner;
        Ok(Self { lookup, lookup_is_left, keys, converter, matches, condition, keeps_unmatched })
    }

    pub fn lookup_width(&self) -> usize {
        self.lookup.num_columns()
    }

    /// Puts the two sides' columns in the join's order.
    pub fn arrange<T>(&self, input: Vec<T>, lookup: Vec<T>) -> Vec<T> {
        let (left, right) = if self.lookup_is_left { (lookup, input) } else { (input, lookup) };
        left.into_iter().chain(right).collect()
    }

    pub fn run(&self, rows: &Rows) -> Result<Rows, Fault> {
        let mut pairs = self.candidates(rows)?;
        if let Some(condition) = &self.condition
            && !pairs.is_empty()
        {
            let holds = cast(&condition.evaluate(&self.gather(rows, &pairs, false)?.batch)?, &DataType::Boolean)?;
            let mut holds = holds.as_boolean().iter();
            pairs.retain(|_| holds.next() == Some(Some(true)));
        }
        self.gather(rows, &pairs, self.keeps_unmatched)
    }

    /// Pairs of an input row and a lookup row with equal keys.
    fn candidates(&self, rows: &Rows) -> Result<Vec<(u32, u32)>, Fault> {
        let encoded = self.converter.convert_columns(&evaluate_keys(&self.keys, &rows.batch)?)?;
        let pair_bytes = row_bytes(&rows.batch)? + row_bytes(&self.lookup)? + size_of::<(u64, u32, u32)>();
        let mut pairs = Vec::with_capacity(rows.len());
        for row in 0..rows.len() {
            let key = if self.keys.is_empty() { &[] } else { encoded.row(row).data() };
            pairs.extend(self.matches.get(key).into_iter().flatten().map(|&found| (row as u32, found)));
            rows.check_expansion(pairs.len() * pair_bytes)?;
        }
        Ok(pairs)
    }

    fn gather(&self, rows: &Rows, pairs: &[(u32, u32)], keep_unmatched: bool) -> Result<Rows, Fault> {
        let (mut input, mut lookup) = (Vec::with_capacity(pairs.len()), UInt32Builder::with_capacity(pairs.len()));
        let mut pairs = pairs.iter().peekable();
        for row in 0..rows.len() as u32 {
            while let Some((_, found)) = pairs.next_if(|pair| pair.0 == row) {
                input.push(row);
                lookup.append_value(*found);
            }
            if keep_unmatched && input.last() != Some(&row) {
                input.push(row);
                lookup.append_null();
            }
        }
        let input = UInt32Array::from(input);
        let columns: Vec<ArrayRef> = self.arrange(
            take_arrays(rows.batch.columns(), &input, None)?,
            take_arrays(self.lookup.columns(), &lookup.finish(), None)?,
        );
        Ok(Rows::new(columns, take(&rows.ordinals, &input, None)?.as_primitive().clone())?)
    }
}

fn row_bytes(batch: &RecordBatch) -> Result<usize, Fault> {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<usize, _>>()? / batch.num_rows().max(1))
}
