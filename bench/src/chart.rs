//! Draws how many times as fast as the best other framework dekaf is.

use std::fmt::Write;

const ROW: usize = 24;
const LEFT: f64 = 130.0;
/// The scale is logarithmic, and a doubling is this wide.
const DOUBLING: f64 = 95.0;

/// Each bar is a workload, the best peer on it, and dekaf's ratio to that.
pub(crate) fn draw(bars: &[(&str, String, f64)]) -> Result<String, std::fmt::Error> {
    let (x, bottom) =
        (|ratio: f64| LEFT + DOUBLING * (ratio.max(0.5).log2() + 1.0), 40 + ROW * bars.len());
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="20" font-weight="bold">Records a second, in multiples of the best other framework</text>
"##,
        bottom + 25
    );
    for tick in [1.0, 2.0, 4.0, 8.0, 16.0] {
        let (at, below) = (x(tick), bottom + 16);
        writeln!(
            svg,
            r##"<path d="M{at} 34V{bottom}" stroke="#ccc"/><text x="{at}" y="{below}" text-anchor="middle">{tick}x</text>"##
        )?;
    }
    for (row, (workload, peer, ratio)) in bars.iter().enumerate() {
        let (top, from, to) = (40 + ROW * row, x(ratio.min(1.0)), x(ratio.max(1.0)));
        let (line, peer) = (top + 13, peer.replace('`', ""));
        writeln!(svg, r#"<text x="10" y="{line}">{workload}</text>"#)?;
        writeln!(
            svg,
            r##"<rect x="{from:.0}" y="{top}" width="{:.0}" height="17" fill="#2f6fb3"/>"##,
            to - from
        )?;
        writeln!(svg, r#"<text x="{:.0}" y="{line}">{ratio:.1}x {peer}</text>"#, to + 6.0)?;
    }
    Ok(svg + "</svg>\n")
}
