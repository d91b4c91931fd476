"""`SummaryWriter`, by the events that it leaves."""

import rushlight as rl
from event_files import events
from rushlight.utils.tensorboard import SummaryWriter


def test_tensors_are_written(tmp_path):
    weight, pictures = rl.arange(6.0, requires_grad=True), rl.rand(2, 3, 4, 4)
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", weight.sum().bfloat16(), rl.tensor(3))
        writer.add_scalars("both", {"train": weight[1], "test": 2.0}, 1)
        writer.add_histogram("weights", values=weight.half(), global_step=1)
        writer.add_image("one", pictures[0])
        writer.add_images("batch", pictures)
        writer.add_images("list", list(pictures), dataformats="CHW")
        writer.add_text("note", "naïve")
        writer.add_pr_curve("curve", rl.tensor([0, 1]), rl.tensor([0.2, 0.9]))
        writer.add_hparams({"lr": 0.1, "limit": None}, {"best": weight[5]}, run_name="run")
        writer.add_embedding(weight.view(2, 3), metadata=rl.tensor([7, 8]), label_img=pictures)
    assert writer.log_dir == writer.get_logdir() == str(tmp_path)
    found = {value.tag: (event.step, value) for event in events(tmp_path) for value in event.summary.value}
    assert (found["loss"][0], found["loss"][1].simple_value, found["best"][1].simple_value) == (3, 15, 5)
    assert (found["weights"][1].histo.sum, found["one"][1].image.width, found["batch"][1].image.width) == (15, 4, 8)
    assert found["list"][1].image == found["batch"][1].image and {"both", "curve", "note/text_summary"} < found.keys()
    assert next(tmp_path.rglob("metadata.tsv")).read_text().split() == ["7", "8"]


def test_a_graph_is_written_and_the_model_is_left_as_it_was(tmp_path):
    model = rl.nn.Sequential(rl.nn.Linear(3, 4), rl.nn.BatchNorm1d(4), rl.nn.ReLU().eval())
    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(model, rl.randn(2, 3))
    assert (model.training, model[2].training, model[1].num_batches_tracked) == (True, False, 0)
    from tensorboardX.proto.graph_pb2 import GraphDef

    (graph,) = [GraphDef.FromString(event.graph_def) for event in events(tmp_path) if event.graph_def]
    nodes = {node.op: node for node in graph.node}
    assert nodes["linear"].name.startswith("Sequential/0/") and "Sequential/0/weight" in nodes["linear"].input
    assert nodes["output"].input == [nodes["relu"].name]


def test_an_onnx_files_graph_is_written(tmp_path):
    from tensorboardX.proto.graph_pb2 import GraphDef

    rl.onnx.export(rl.nn.ReLU(), rl.ones(2), tmp_path / "model.onnx", input_names=["x"])
    with SummaryWriter(tmp_path) as writer:
        writer.add_onnx_graph(tmp_path / "model.onnx")
    (graph,) = [GraphDef.FromString(event.graph_def) for event in events(tmp_path) if event.graph_def]
    assert [node.input for node in graph.node if node.op == "Relu"] == [["x"]]


def test_pytorch_is_not_imported(run_python):
    assert run_python("import sys, rushlight.utils.tensorboard; print('torch' in sys.modules)") == "False\n"
