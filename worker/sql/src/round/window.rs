//! Window functions with one PARTITION BY and ORDER BY. Rows that tie come in source order.

use std::{
    iter::repeat_n,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arrow::{
    array::{ArrayRef, UInt64Array},
    datatypes::{Field, Schema},
    record_batch::RecordBatch,
};
use bulkload_base::error::{Error, Reason, Result};
use datafusion::{
    common::{self, DFSchema, internal_err},
    execution::SessionState,
    logical_expr::{
        self, Expr, ExprSchemable, ident, physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::window::WindowExpr,
    physical_plan::{
        ExecutionPlan, InputOrderMode,
        windows::{BoundedWindowAggExec, WindowAggExec},
    },
    physical_planner::create_window_expr,
};
use indicatif::HumanBytes;
use itertools::Itertools;

use super::{
    Emit, Input, Keying, Made,
    keying::By,
    names,
    reader::{self, HIDDEN, Hidden, Reader},
};

/// Room for a few batches, however small the task's share.
const LEAST_MEMORY: usize = 16 << 20;

pub struct Window {
    pub keying: Arc<Keying>,
    pub name: String,
    functions: Vec<Arc<dyn WindowExpr>>,
    only_numbers_rows: bool,
}

impl Window {
    pub fn new(plan: &logical_expr::Window, state: &SessionState) -> common::Result<Self> {
        let call = |expr: &Expr| match expr.clone().unalias_nested().data {
            Expr::WindowFunction(call) => Ok(call),
            other => internal_err!("{other} is no window function"),
        };
        let calls: Vec<_> = plan.window_expr.iter().map(call).try_collect()?;
        let (input, params) = (plan.input.schema(), &calls[0].params);
        let keys = params
            .partition_by
            .iter()
            .map(|key| key.get_type(input).map(|found| (key, found)));
        let keys: Vec<_> = keys.try_collect()?;
        let hidden = Schema::new(
            HIDDEN
                .map(|(name, found)| Field::new(name, found, true))
                .to_vec(),
        );
        let whole = input.join(&DFSchema::try_from(hidden)?)?;
        let functions = calls.iter().cloned().map(|mut call| {
            call.params.partition_by = vec![ident(HIDDEN[0].0)];
            let context = PhysicalPlanningContext::default();
            create_window_expr(
                &Expr::WindowFunction(call),
                &whole,
                state.execution_props(),
                &context,
            )
        });
        Ok(Self {
            keying: Arc::new(Keying::new(
                By::Keys,
                &keys,
                &params.order_by,
                input,
                state,
            )?),
            name: match keys.is_empty() {
                true => "window over all rows".into(),
                false => format!("window by {}", names(&params.partition_by)),
            },
            functions: functions.try_collect()?,
            only_numbers_rows: calls.iter().all(|call| call.fun.name() == "row_number"),
        })
    }

    /// Says that only rows with at most `most` in this column are of use. If it is their number, the others are
    /// dropped before the shuffle.
    pub fn bound(&mut self, column: usize, most: u64) {
        let keying = Arc::get_mut(&mut self.keying).expect("no lane has it yet");
        if self.only_numbers_rows && column >= keying.values.types.len() {
            keying.most = Some(most);
        }
    }

    pub fn run(&self, input: Input, memory: usize, emit: Emit<'_>) -> Result<u64> {
        let (reader, context) = (
            Reader::new(&self.keying, input, memory),
            reader::context(memory)?,
        );
        let (width, finished) = (reader.width(), Arc::new(AtomicU64::new(0)));
        let mut take = |batch: RecordBatch| {
            finished.fetch_add(batch.num_rows() as u64, Relaxed);
            let columns = (0..width).chain(width + HIDDEN.len()..batch.num_columns());
            let hidden = Hidden::at(&batch, width);
            emit(Made {
                batch: batch
                    .project(&columns.collect_vec())
                    .map_err(Error::internal)?,
                places: hidden.places(),
                keys: Some(hidden.keys.clone()),
            })
        };
        // The reader has counted them, and the operator is slow on many small partitions.
        if self.only_numbers_rows {
            while let Some(batch) = reader.next()? {
                let hidden = Hidden::at(&batch, width);
                let numbers: UInt64Array = hidden.ranks.unary(|rank| rank + 1);
                let numbers = repeat_n(Arc::new(numbers) as ArrayRef, self.functions.len());
                let columns = batch.columns().iter().cloned().chain(numbers);
                let named = columns.map(|column| ("", column));
                take(RecordBatch::try_from_iter(named).map_err(Error::internal)?)?;
            }
            return reader.finish();
        }
        let open = {
            let (reader, finished) = (reader.clone(), finished.clone());
            move || {
                bounded(
                    reader.clone(),
                    finished.clone(),
                    (memory / 4).max(LEAST_MEMORY),
                )
            }
        };
        if self
            .functions
            .iter()
            .all(|function| function.uses_bounded_memory())
        {
            let plan = reader.plan(open).and_then(|input| {
                Ok(Arc::new(BoundedWindowAggExec::try_new(
                    self.functions.clone(),
                    input,
                    InputOrderMode::Sorted,
                    false,
                )?) as _)
            });
            reader::execute(plan, &context, take)?;
            return reader.finish();
        }
        // This operator holds all of its input, so it is given a few whole partitions at a time.
        let mut run = |batches: Vec<RecordBatch>| {
            let input = reader.plan(move || Box::new(batches.clone().into_iter().map(Ok)));
            let plan = input.and_then(|input| {
                Ok(Arc::new(WindowAggExec::try_new(
                    self.functions.clone(),
                    input,
                    false,
                )?) as Arc<dyn ExecutionPlan>)
            });
            reader::execute(plan, &context, &mut take)
        };
        let mut held = Vec::new();
        for batch in open() {
            let mut batch = batch?;
            if let Some(start) = Hidden::at(&batch, width)
                .ranks
                .values()
                .iter()
                .rposition(|rank| *rank == 0)
            {
                held.push(batch.slice(0, start));
                run(std::mem::take(&mut held))?;
                batch = batch.slice(start, batch.num_rows() - start);
            }
            held.push(batch);
        }
        run(held)?;
        reader.finish()
    }
}

/// The reader's batches, while the rows that are not yet `finished` fit in `memory`.
fn bounded(reader: Arc<Reader>, finished: Arc<AtomicU64>, memory: usize) -> reader::Batches {
    let (mut rows, mut bytes) = (0, 0);
    let mut next = move || {
        let Some(batch) = reader.next()? else {
            return Ok(None);
        };
        if (rows - finished.load(Relaxed)) * (bytes / rows.max(1)) > memory as u64 {
            let cause = format!(
                "{}: a frame's rows take more than the {} of memory that it may have; raise the limit in \
                 `workers.resources`, or end the frame with ROWS … CURRENT ROW",
                reader
                    .keying
                    .show(Hidden::at(&batch, reader.width()).keys.value(0)),
                HumanBytes(memory as u64),
            );
            return Err(Error::new(Reason::BadInput, cause));
        }
        (rows, bytes) = (
            rows + batch.num_rows() as u64,
            bytes + batch.get_array_memory_size() as u64,
        );
        Ok(Some(batch))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}
