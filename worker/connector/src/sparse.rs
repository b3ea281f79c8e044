//! Lets a sink pass over the NULLs of a wide batch that has little else.

use arrow::array::ArrayRef;

/// With fewer columns, or more values, looking at every column costs less.
const MIN_COLUMNS: usize = 32;
const MIN_CELLS_PER_VALUE: usize = 8;

/// For each row, the positions of the columns that may have a value there, in order. `None` if the batch is not sparse.
/// A column without an array is NULL throughout.
pub fn filled_columns<'a>(
    columns: impl IntoIterator<Item = Option<&'a ArrayRef>>,
    rows: usize,
) -> Option<Vec<Vec<usize>>> {
    let columns = Vec::from_iter(columns);
    let arrays = columns.iter().flatten();
    let values: usize = arrays.map(|array| rows - array.null_count()).sum();
    if columns.len() < MIN_COLUMNS || values * MIN_CELLS_PER_VALUE > rows * columns.len() {
        return None;
    }
    let mut filled = vec![Vec::new(); rows];
    for (position, array) in columns.into_iter().enumerate() {
        let fill = |row: usize| filled[row].push(position);
        match array.map(|array| array.nulls()) {
            Some(Some(nulls)) => nulls.valid_indices().for_each(fill),
            Some(None) => (0..rows).for_each(fill),
            None => {}
        }
    }
    Some(filled)
}
