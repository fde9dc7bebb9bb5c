//! Takes plotly.js out of the `plotly` crate, for the report. The crate hands it over together with MathJax, which no report needs.

use std::path::Path;

fn main() {
    let scripts = plotly::Plot::offline_js_sources();
    let first = scripts.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    let (source, _) =
        first.filter(|(source, _)| source.contains("plotly.js v")).expect("its first script is plotly.js");
    let folder = std::env::var_os("OUT_DIR").expect("Cargo sets it");
    std::fs::write(Path::new(&folder).join("plotly.js"), source).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=build.rs");
}
