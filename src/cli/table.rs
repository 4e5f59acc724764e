//! Columns of text.

/// The first row is the header. The last `numbers` columns are aligned to the right.
pub fn aligned(rows: &[Vec<String>], numbers: usize) -> Vec<String> {
    let columns = rows.first().map_or(0, Vec::len);
    let widths: Vec<_> = (0..columns)
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80))
        .collect();
    let cell = |(column, (text, width)): (usize, (&String, &usize))| {
        if column + numbers < columns { format!("{text:<width$}") } else { format!("{text:>width$}") }
    };
    rows.iter().map(|row| row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ")).collect()
}
