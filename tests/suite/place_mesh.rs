//! TPU wiring, collective times within an allowance, and device meshes.

const SLICE: &str = "place --version v6e --topology 2x4 --size 8MiB";

#[test]
fn place_labels_simulated_times_and_bounds() {
    assert_eq!(crate::tacos(SLICE).ok().matches("s simulated").count(), 3);
    let large = crate::tacos("place --version v6e --topology 8x16 --num-slices 8 --collective all-to-all").ok();
    assert!(large.contains("a lower bound") && !large.contains("s simulated"), "{large}");
    let torus = crate::tacos("place --version v5p --topology 16x16x24 --collective all-reduce").ok();
    assert!(torus.contains("s simulated"), "{torus}");
}

#[test]
fn place_shows_and_saves_a_schedule() {
    let sandbox = crate::Sandbox::new();
    let report =
        sandbox.run(&format!("{SLICE} --collective all-reduce --effort quick --schedule --npu 1 -o s.json")).ok();
    assert!(report.contains("all-reduce of 8 MiB") && report.contains("Arrival"), "{report}");
    sandbox.run("verify s.json").ok();
    let piped = sandbox.run(&format!("{SLICE} --effort quick -o -")).ok();
    sandbox.run_with_stdin("verify -", piped).ok();
    sandbox.run(&format!("{SLICE} --schedule -o -")).fails(2, &["standard output"]);
}

#[test]
fn place_prints_a_mesh_whose_names_stay_text() {
    let line = format!("{SLICE} --collective all-gather --mesh a\"\\é=8");
    let report = crate::tacos(&line).ok();
    for phrase in [r#"["a\"\\\U000000e9"]"#, "keep JAX's order", "(default collective and size)", "(1, 3),"] {
        assert!(report.contains(phrase), "no {phrase} in {report}");
    }
    crate::tacos(&format!("{SLICE} --mesh a=4,b=4")).fails(2, &["--mesh", "multiply to 16", "8 chips"]);
    crate::tacos(&format!("{SLICE} --mesh a=2,a=4")).fails(2, &["--mesh", "twice"]);
}

fn mesh(flags: &str) -> serde_json::Value {
    crate::tacos(&format!("place {flags} --size 8MiB --format json")).json()["mesh"].take()
}

#[test]
fn no_gain_is_claimed_for_the_order_of_jax() {
    for flags in
        ["--version v6e --topology 2x4 --mesh data=8", "--version v5p --topology 4x4x16 --mesh data=16,model=16"]
    {
        let mesh = mesh(flags);
        assert!(mesh["gain_percent"] == 0.0 && mesh["order"] == mesh["baseline_order"], "{flags}");
    }
}

#[test]
fn axes_are_pinned_inside_or_across_slices() {
    let slices = "--version v6e --topology 2x4 --num-slices 2 --mesh data=4:1GiB,model=4";
    for (pins, crossing) in [("", "tensor"), ("--inside-slice model", "data"), ("--across-slices data", "data")] {
        let mesh = mesh(&format!("{slices} {pins}"));
        assert_eq!(mesh["axes"][0]["crosses_dcn"], crossing == "data", "{pins}");
        assert_eq!(mesh["maxtext"][format!("dcn_{crossing}_parallelism")], 2, "{pins}");
    }
    crate::tacos(&format!("place {slices} --inside-slice data,model")).fails(2, &["2 slices", "pinned"]);
    crate::tacos(&format!("place {slices} --inside-slice pp")).fails(2, &["no axis \"pp\""]);
}

#[test]
fn a_mesh_counts_both_devices_of_a_v7x_chip() {
    let mesh = mesh("--version v7x --topology 2x2x1 --mesh data=-1,model=2");
    assert!(mesh["axes"][0]["chips"] == 4 && mesh["order"][1]["core"] == 1, "{mesh}");
}

#[test]
fn a_step_file_is_a_mesh_and_ranks_the_shapes_of_a_pod_type() {
    let sandbox = crate::Sandbox::new();
    sandbox.write(
        "s.toml",
        "axes = 'tp=16,dp=-1'\n[[traffic]]\naxis = 'tp'\nkind = 'all-reduce'\nsize = '8 MiB'\ncount = 9",
    );
    let report = sandbox.run(&format!("{SLICE} --num-slices 2 --mesh s.toml")).ok();
    assert!(report.contains("9 x all-reduce of 8 MiB; crosses the data-centre network"), "{report}");
    let ranking = sandbox.run("place --pod-type v5p-512 --mesh s.toml").ok();
    assert!(ranking.contains("the mesh in its best order") && ranking.contains("4x8x8"), "{ranking}");
}

#[test]
fn maxtext_gets_only_the_axes_of_its_mesh() {
    let settings = |axes: &str| mesh(&format!("--version v6e --topology 2x2 --mesh {axes}"))["maxtext"].take();
    assert_eq!(settings("sequence=2,cp=2")["ici_context_parallelism"], 4);
    assert_eq!(settings("diloco=2,tensor_sequence=2")["ici_tensor_sequence_parallelism"], 2);
    assert!(settings("data=2,tensor_transpose=2").is_null());
}

#[test]
fn a_mesh_and_a_step_in_the_same_order_take_the_same_time() {
    let (sandbox, slice) = (crate::Sandbox::new(), "place --version v5p --topology 8x8x16 --fail-link 0-64");
    let line = |axis| format!("[[traffic]]\naxis = '{axis}'\nkind = 'all-gather'\nsize = '1 GiB'\noverlap = true\n");
    sandbox.write("s.toml", format!("axes = 'all=-1'\n{}{}", line("all"), line("all")));
    sandbox.write("t.toml", sandbox.run(&format!("{slice} --emit topology")).ok());
    let mesh =
        sandbox.run(&format!("{slice} --collective all-gather --mesh s.toml --format json")).json()["mesh"].take();
    let step = sandbox.run("step t.toml s.toml --effort quick --format json").json();
    assert!(mesh["basis"] == "modelled" && mesh["time_us"] == step["predicted_us"], "{} {step}", mesh["time_us"]);
}
