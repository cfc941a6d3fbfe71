//! Secrets stay out of all that a session writes.

use std::fs;

use evalcell::{Options, ToolError, ToolSpec};
use serde_json::json;

use crate::common::KERNELS;
use crate::support::{block_on, either, open};

#[apply(trial!)]
#[each(KERNELS)]
fn secrets_stay_out_of_files_and_previews(kernel: &str) {
    let folder = tempfile::tempdir().unwrap();
    let work = folder.path();
    let echo = ToolSpec::new("echo").handler(async |text: String| Ok::<_, ToolError>(text.repeat(9)));
    let options = Options::new().redact(["tok-12345"]).spill_dir(work).call_log(work.join("log")).tool(echo);
    block_on(async {
        let session = open(options.max_stdout_bytes(10).max_result_bytes(30)).await;
        let python = "s = 'tok-' + '12345'; long = 'x' * 1015 + s; print('a', s, s); display(s); tools.echo(s)";
        let js = "s = 'tok-' + '12345'; long = 'x'.repeat(1015) + s; console.log('a', s, s); display(s); await tools.echo(s)";
        let outcome = session.eval(either(kernel, python, js)).await.unwrap();
        let mut texts = vec![json!(outcome).to_string(), json!(session.inspect(kernel).await.unwrap()).to_string()];
        texts.extend(work.read_dir().unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
        assert_eq!(texts.len(), 5);
        for text in texts {
            assert!(text.contains("[redacted]") && !text.replace("'tok-' +", "").contains("tok-"), "{text}");
        }
    });
}
