//! Rewrites a typed plan so that integers never wrap or round, times keep their zone, and aggregates never depend on a hash table's order.

use std::sync::Arc;

use arrow::datatypes::DataType::{
    self, Decimal128, Decimal256, Duration, Float32, Float64, Int64, Interval, Timestamp,
};
use datafusion::{
    common::{
        Column, DFSchema, Result, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    functions::datetime::to_local_time,
    functions_aggregate::{count::count_udaf, sum::sum_udaf},
    logical_expr::{
        Aggregate, AggregateUDF, Case, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Window, cast,
        expr::AggregateFunction, expr_rewriter::NamePreserver, utils::merge_schema,
    },
};

use super::functions::Checked;

/// Holds the sum of 2^63 values of 64 bits.
const WIDE_INTEGER: DataType = Decimal128(38, 0);

pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| match check_expressions(node)? {
        LogicalPlan::Aggregate(aggregate) => widen_aggregates(aggregate).map(Transformed::yes),
        LogicalPlan::Window(window) => widen_windows(window).map(Transformed::yes),
        other => Ok(Transformed::yes(other)),
    });
    Ok(rewritten?.data)
}

fn check_expressions(node: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let rewritten = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_up(|expr| check_expression(expr, &schema).map(Transformed::yes))?.data;
        Ok(Transformed::yes(name.restore(forbid_rounding(expr, &schema))))
    });
    Ok(rewritten?.data)
}

fn check_expression(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let keeps_values = match &expr {
        Expr::Alias(_) | Expr::Case(_) | Expr::InList(_) | Expr::Between(_) => true,
        Expr::BinaryExpr(binary) => !binary.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => {
            matches!(call.name(), "coalesce" | "nvl" | "nvl2" | "nullif" | "greatest" | "least" | "make_array")
        }
        _ => false,
    };
    Ok(match expr {
        _ if keeps_values => expr.map_children(|child| Ok(Transformed::yes(forbid_rounding(child, schema))))?.data,
        Expr::Negative(value) if type_of(&value).is_integer() => Checked::Negate.call(vec![*value]),
        Expr::BinaryExpr(binary) if type_of(&binary.left).is_integer() && type_of(&binary.right).is_integer() => {
            let function = match binary.op {
                Operator::Plus => Checked::Add,
                Operator::Minus => Checked::Subtract,
                Operator::Multiply => Checked::Multiply,
                _ => return Ok(Expr::BinaryExpr(binary)),
            };
            function.call(vec![*binary.left, *binary.right])
        }
        // Arrow would give the time in UTC, so a comparison with a date would use the wrong midnight.
        Expr::Cast(mut to_wall_clock)
            if matches!(
                (type_of(&to_wall_clock.expr), to_wall_clock.field.data_type()),
                (Timestamp(_, Some(_)), Timestamp(_, None))
            ) =>
        {
            *to_wall_clock.expr = to_local_time().call(vec![*to_wall_clock.expr]);
            Expr::Cast(to_wall_clock)
        }
        other => other,
    })
}

/// For a value that is kept or compared. Arithmetic on floats rounds by its nature, so its operands may too.
fn forbid_rounding(expr: Expr, schema: &DFSchema) -> Expr {
    match expr {
        Expr::Cast(to) if to.expr.get_type(schema).is_ok_and(|found| found.is_integer()) => {
            match to.field.data_type() {
                Float64 => Checked::ToDouble.call(vec![*to.expr]),
                Float32 => Checked::ToReal.call(vec![*to.expr]),
                _ => Expr::Cast(to),
            }
        }
        other => other,
    }
}

/// Sums in a type that can't overflow, with a projection above that narrows each total or fails.
fn widen_aggregates(aggregate: Aggregate) -> Result<LogicalPlan> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let groups = schema.fields().len() - aggr_expr.len();
    let mut outputs: Vec<_> = schema.columns().into_iter().take(groups).map(Expr::Column).collect();
    let mut parts = Vec::new();
    for (expr, (qualifier, field)) in aggr_expr.into_iter().zip(schema.iter().skip(groups)) {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return plan_err!("{expr} is not an aggregate");
        };
        let total = exact_total(call, input.schema(), field.data_type(), &mut parts)?;
        outputs.push(total.alias_qualified(qualifier.cloned(), field.name()));
    }
    let aggregate = LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, parts)?);
    Ok(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(aggregate))?))
}

/// The same for the running totals of integers, which only a query can have.
fn widen_windows(Window { input, window_expr, schema, .. }: Window) -> Result<LogicalPlan> {
    let mut outputs: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
    let mut parts = Vec::new();
    for (expr, field) in window_expr.into_iter().zip(schema.fields().iter().skip(outputs.len())) {
        let (mut expr, alias) = (expr.unalias(), format!("__window_{}", parts.len()));
        if let Expr::WindowFunction(call) = &mut expr
            && call.fun.name() == "sum"
            && field.data_type().is_integer()
        {
            call.params.args[0] = cast(call.params.args[0].clone(), WIDE_INTEGER);
        }
        parts.push(expr.alias(&alias));
        outputs.push(cast(Expr::Column(Column::new_unqualified(alias)), field.data_type().clone()).alias(field.name()));
    }
    Ok(LogicalPlan::Projection(Projection::try_new(
        outputs,
        Arc::new(LogicalPlan::Window(Window::try_new(parts, input)?)),
    )?))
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
        part.params.args = arguments.into_iter().map(|argument| guard(argument, &call)).collect();
        part.params.order_by.iter_mut().for_each(|order| order.expr = guard(order.expr.clone(), &call));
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

/// Keeps an argument that could fail from the rows that the aggregate's FILTER leaves out.
fn guard(argument: Expr, call: &AggregateFunction) -> Expr {
    let is_plain = matches!(argument, Expr::Column(_)) || !argument.any_column_refs();
    match &call.params.filter {
        Some(filter) if !is_plain => Expr::Case(Case::new(None, vec![(filter.clone(), Box::new(argument))], None)),
        _ => argument,
    }
}
