//! Follows a value back through a plan, and finds whether its type was guessed.

use std::{collections::HashSet, sync::Arc};

use arrow::datatypes::DataType;
use bulkload_values::{column::Typing, types};
use datafusion::{
    common::{
        DFSchema, DFSchemaRef,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScan, utils::merge_schema},
};

use super::read::Read;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// One of a node's columns.
    Output(&'a LogicalPlan, usize),
    /// An expression over a node's inputs.
    Computed(&'a LogicalPlan, &'a Expr),
}

/// What a node's expressions can refer to.
pub fn scope(node: &LogicalPlan) -> DFSchemaRef {
    match node.inputs()[..] {
        [input] => input.schema().clone(),
        ref inputs => Arc::new(merge_schema(inputs)),
    }
}

/// `operands` says which of an expression's go into its value. Returns the scans that were reached, with `None` for a
/// column that can't be followed.
pub fn follow<'a>(
    start: Value<'a>,
    mut operands: impl FnMut(&'a Expr, &DFSchema) -> Vec<&'a Expr>,
) -> Vec<Option<&'a TableScan>> {
    use Value::{Computed, Output};
    let (mut open, mut seen, mut scans) = (vec![start], HashSet::new(), Vec::new());
    let in_inputs = |node: &'a LogicalPlan, column| {
        node.inputs().into_iter().find_map(|input| {
            Some(Output(
                input,
                input.schema().maybe_index_of_column(&column)?,
            ))
        })
    };
    while let Some(value) = open.pop() {
        let next = match value {
            Computed(node, Expr::Column(column)) => in_inputs(node, column.clone()),
            Computed(node, Expr::Alias(alias)) => Some(Computed(node, &alias.expr)),
            Computed(_, Expr::ScalarSubquery(query)) => Some(Output(&query.subquery, 0)),
            Computed(_, Expr::OuterReferenceColumn(..)) => None,
            Computed(node, expr) => {
                open.extend(
                    operands(expr, &scope(node))
                        .into_iter()
                        .map(|operand| Computed(node, operand)),
                );
                continue;
            }
            Output(node, index) if !seen.insert((std::ptr::from_ref(node), index)) => continue,
            Output(node, index) => match node {
                LogicalPlan::TableScan(scan) => {
                    scans.push(Some(scan));
                    continue;
                }
                LogicalPlan::Union(_)
                | LogicalPlan::RecursiveQuery(_)
                | LogicalPlan::EmptyRelation(_) => {
                    open.extend(node.inputs().into_iter().map(|input| Output(input, index)));
                    continue;
                }
                LogicalPlan::Values(values) => {
                    open.extend(values.values.iter().map(|row| Computed(node, &row[index])));
                    continue;
                }
                // Looking each of thousands of columns up by its name would take time with their square.
                LogicalPlan::Projection(projection)
                    if is_column_at(&projection.expr[index], projection.input.schema(), index) =>
                {
                    Some(Output(&projection.input, index))
                }
                LogicalPlan::Projection(projection) => {
                    Some(Computed(node, &projection.expr[index]))
                }
                LogicalPlan::SubqueryAlias(alias) => Some(Output(&alias.input, index)),
                LogicalPlan::Unnest(unnest) => {
                    Some(Output(&unnest.input, unnest.dependency_indices[index]))
                }
                LogicalPlan::Window(window)
                    if let Some(own) = index.checked_sub(window.input.schema().fields().len()) =>
                {
                    Some(Computed(node, &window.window_expr[own]))
                }
                LogicalPlan::Aggregate(aggregate) => {
                    let groups = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
                    match index.checked_sub(groups) {
                        Some(own) => Some(Computed(node, &aggregate.aggr_expr[own])),
                        None if groups == aggregate.group_expr.len() => {
                            Some(Computed(node, &aggregate.group_expr[index]))
                        }
                        None => in_inputs(node, node.schema().qualified_field(index).into()),
                    }
                }
                _ => in_inputs(node, node.schema().qualified_field(index).into()),
            },
        };
        match next {
            Some(next) => open.push(next),
            None => scans.push(None),
        }
    }
    scans
}

fn is_column_at(expr: &Expr, schema: &DFSchema, index: usize) -> bool {
    matches!(expr, Expr::Column(column)
        if index < schema.fields().len() && *column == schema.qualified_field(index).into())
}

/// Those that can become the expression's value or a part of it: not a condition, a pattern or a key.
pub fn value_operands(expr: &Expr) -> Vec<&Expr> {
    let mut all = Vec::new();
    match expr {
        Expr::Case(case) => all.extend(
            case.when_then_expr
                .iter()
                .map(|(_, then)| &**then)
                .chain(case.else_expr.as_deref()),
        ),
        Expr::AggregateFunction(call) => all.extend(&call.params.args),
        Expr::WindowFunction(call) => all.extend(&call.params.args),
        Expr::ScalarFunction(call) => match call.name() {
            "replace" | "regexp_replace" | "translate" => {
                all.extend(call.args.iter().step_by(2).take(2))
            }
            "btrim" | "ltrim" | "rtrim" | "split_part" | "substr_index" | "regexp_match"
            | "string_to_array" | "nullif" | "get_field" | "map_extract" | "array_element"
            | "array_remove" | "array_remove_all" => all.extend(call.args.first()),
            _ => all.extend(&call.args),
        },
        _ => {
            _ = expr.apply_children(|child| {
                all.push(child);
                Ok(TreeNodeRecursion::Continue)
            });
        }
    }
    all
}

/// The name of the function that `expr` calls, or nothing.
pub fn function(expr: &Expr) -> &str {
    match expr {
        Expr::AggregateFunction(call) => call.func.name(),
        Expr::ScalarFunction(call) => call.name(),
        Expr::WindowFunction(call) => call.fun.name(),
        _ => "",
    }
}

/// Whether the type, or a part of it, is one that `is_wanted`.
pub fn holds(data_type: &DataType, is_wanted: fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds(values, is_wanted),
        _ => {
            is_wanted(data_type)
                || types::parts(data_type)
                    .into_iter()
                    .any(|part| holds(part, is_wanted))
        }
    }
}

/// The column of JSON whose guessed type decides the value's type or its spelling, if any does. The plan must not have
/// been analysed, so that each cast in it is the user's.
pub fn guess(value: Value<'_>) -> Option<String> {
    let mut column = None;
    follow(value, |expr, schema| {
        let found = expr.get_type(schema).unwrap_or(DataType::Null);
        if let Some((read, _)) = Read::of(expr) {
            let varies = holds(&read.to, |found| {
                found.is_numeric() || matches!(found, DataType::Struct(_))
            });
            column = column
                .take()
                .or((read.typing == Typing::Guessed && varies).then(|| read.column.clone()));
            return Vec::new();
        }
        let is_settled = found == DataType::Boolean
            || found.is_temporal()
            || (matches!(expr, Expr::Cast(_) | Expr::TryCast(_))
                && !holds(&found, DataType::is_string))
            || matches!(
                function(expr),
                "count" | "approx_distinct" | "array_length" | "cardinality"
            );
        if is_settled {
            Vec::new()
        } else {
            value_operands(expr)
        }
    });
    column
}
