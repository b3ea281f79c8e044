//! Rewrites a typed plan so that integers never wrap and aggregates never depend on a hash table's order.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Decimal128, Decimal256, Duration, Float64, Int64, Interval};
use datafusion::{
    common::{
        Column, DFSchema, Result, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    functions_aggregate::{count::count_udaf, sum::sum_udaf},
    logical_expr::{
        Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, Operator, Projection, cast, expr::AggregateFunction,
        expr_rewriter::NamePreserver, utils::merge_schema,
    },
};

use super::functions::Checked;

/// Holds the sum of 2^63 values of 64 bits.
const WIDE_INTEGER: DataType = Decimal128(38, 0);

pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| match check_arithmetic(node)? {
        LogicalPlan::Aggregate(aggregate) => widen_aggregates(aggregate).map(Transformed::yes),
        other => Ok(Transformed::yes(other)),
    });
    Ok(rewritten?.data)
}

fn check_arithmetic(node: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let is_integer = |expr: &Expr| expr.get_type(&schema).is_ok_and(|found| found.is_integer());
    let checked = |expr: Expr| {
        let (function, arguments) = match &expr {
            Expr::Negative(value) if is_integer(value) => (Checked::Negate, vec![(**value).clone()]),
            Expr::BinaryExpr(binary) if is_integer(&binary.left) && is_integer(&binary.right) => {
                let function = match binary.op {
                    Operator::Plus => Checked::Add,
                    Operator::Minus => Checked::Subtract,
                    Operator::Multiply => Checked::Multiply,
                    _ => return Ok(Transformed::no(expr)),
                };
                (function, vec![(*binary.left).clone(), (*binary.right).clone()])
            }
            _ => return Ok(Transformed::no(expr)),
        };
        Ok(Transformed::yes(function.call(arguments)))
    };
    let rewritten = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(checked)?.update_data(|expr| name.restore(expr)))
    });
    Ok(rewritten?.data)
}

/// Sums in a type that can't overflow, with a projection above that narrows each total or fails.
fn widen_aggregates(aggregate: Aggregate) -> Result<LogicalPlan> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let mut outputs: Vec<_> = schema.columns().into_iter().take(group_expr.len()).map(Expr::Column).collect();
    let mut parts = Vec::new();
    for (expr, (qualifier, field)) in aggr_expr.into_iter().zip(schema.iter().skip(group_expr.len())) {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return plan_err!("{expr} is not an aggregate");
        };
        let total = exact_total(call, input.schema(), field.data_type(), &mut parts)?;
        outputs.push(total.alias_qualified(qualifier.cloned(), field.name()));
    }
    let aggregate = LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, parts)?);
    Ok(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(aggregate))?))
}

/// Adds the aggregates that `call` needs to `parts`, and returns its value as an expression over them.
fn exact_total(
    mut call: AggregateFunction,
    input: &DFSchema,
    result: &DataType,
    parts: &mut Vec<Expr>,
) -> Result<Expr> {
    let name = call.func.name().to_owned();
    let mut value = call.params.args.first().cloned().unwrap_or_default();
    if call.params.distinct && call.params.order_by.is_empty() && matches!(name.as_str(), "array_agg" | "string_agg") {
        call.params.order_by = vec![value.clone().sort(true, false)];
    }
    // Type coercion has made an average's integers floats, whose sum depends on their order.
    if let Expr::Cast(to_float) = value.clone().unalias()
        && name == "avg"
        && result == &Float64
        && to_float.expr.get_type(input)?.is_integer()
    {
        value = *to_float.expr;
    }
    let mut part = |function: Arc<AggregateUDF>, arguments: Vec<Expr>| {
        let mut part = AggregateFunction { func: function, params: call.params.clone() };
        part.params.args = arguments;
        let alias = format!("__total_{}", parts.len());
        parts.push(Expr::AggregateFunction(part).alias(&alias));
        Expr::Column(Column::new_unqualified(alias))
    };
    let mut sum = |value: Expr, wide: DataType| part(sum_udaf(), vec![cast(value, wide)]);
    let total = match (name.as_str(), value.get_type(input)?) {
        ("sum", found) if found.is_integer() => sum(value, WIDE_INTEGER),
        ("sum", Decimal128(_, scale)) => sum(value, Decimal256(76, scale)),
        ("sum", Duration(_)) => cast(sum(cast(value, Int64), WIDE_INTEGER), Int64),
        ("avg", found) if found.is_integer() => {
            cast(sum(value.clone(), WIDE_INTEGER), Float64) / cast(part(count_udaf(), vec![value]), Float64)
        }
        ("avg", Duration(_)) => {
            let total = sum(cast(value.clone(), Int64), WIDE_INTEGER);
            cast(total / cast(part(count_udaf(), vec![value]), Decimal128(20, 0)), Int64)
        }
        ("sum", Interval(_)) => return plan_err!("a sum of intervals could overflow unseen; sum their seconds"),
        ("sum" | "avg", found) if found.is_floating() && call.params.distinct => {
            return plan_err!("{name}(DISTINCT …) of floats has no fixed order; cast them to a decimal");
        }
        _ => return Ok(part(call.func.clone(), call.params.args.clone())),
    };
    Ok(cast(total, result.clone()))
}
