"""Other people's libraries on tiny models, with rushlight installed as `torch`. Nothing is downloaded."""

import importlib.metadata
import itertools

import pytest
import torch

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.tensor([[1, 5, 9, 3], [1, 7, 2, 8]])


@pytest.fixture(autouse=True)
def seeded(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=16, eos_token_id=None, **sizes))


def assert_learns(model, loss, steps=4):
    optimizer, losses = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    assert losses[-1] < losses[0]


def trainer_for(model, **options):
    from transformers import Trainer, TrainingArguments

    quiet = {"report_to": [], "use_cpu": True, "disable_tqdm": True}
    settings = TrainingArguments("out", per_device_train_batch_size=2, learning_rate=1e-2, **quiet, **options)
    return Trainer(model, settings, train_dataset=[{"input_ids": row, "labels": row} for row in TOKENS] * 4)


def test_torch_is_rushlight():
    assert torch is rl and "+rushlight" in importlib.metadata.version("torch")


@pytest.mark.parametrize("name", ["gpytorch", "sentence_transformers", "timm.optim", "transformers.pipelines"])
def test_it_imports(name):
    assert importlib.import_module(name).__name__ == name


def test_generation_with_a_cache_follows_the_logits_after_saving():
    model = llama().eval()
    model.save_pretrained("model")
    tokens = type(model).from_pretrained("model").generate(TOKENS[:1], max_new_tokens=5, do_sample=False)
    assert model(tokens).logits[0, 3:-1].argmax(-1).tolist() == tokens[0, 4:].tolist()


def test_a_trainer_resumes_to_the_same_weights():
    whole, resumed = llama(), llama()
    trainer_for(whole, max_steps=4, save_steps=2).train()
    trainer_for(resumed, max_steps=4).train("out/checkpoint-2")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_trainers_step_in_a_scope_leaks_nothing():
    trainer = trainer_for(llama(), max_steps=2, save_strategy="no")
    trainer.train()

    def step():
        with rl.scope():
            loss = trainer.training_step(trainer.model, {"input_ids": TOKENS, "labels": TOKENS}).item()
            trainer.optimizer.step()
            trainer.model.zero_grad()
        return loss

    for group in trainer.optimizer.param_groups:
        group["lr"] = 1e-2  # the schedule has ended
    first = step()
    with rl.memory.no_leaks():
        losses = [step() for _ in range(3)]
    assert losses[-1] < first


def test_training_goes_on_as_usual_with_each_step_in_a_scope():
    plain, scoped = (trainer_for(torch.manual_seed(0) and llama(), max_steps=3, save_strategy="no") for _ in range(2))

    def training_step(*args, **kwargs):
        with rl.scope() as scope:
            return scope.keep(type(scoped).training_step(scoped, *args, **kwargs))

    scoped.training_step = training_step
    assert scoped.train().training_loss == plain.train().training_loss


def test_lora_trains_and_merges():
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(llama(), LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    assert_learns(model, lambda: model(input_ids=TOKENS, labels=TOKENS).loss)
    before = model(input_ids=TOKENS).logits
    torch.testing.assert_close(model.merge_and_unload()(TOKENS).logits, before)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet"])
def test_timm(name):
    import timm

    model, images = timm.create_model(name, num_classes=2), torch.randn(2, 3, 160, 160)
    assert_learns(model, lambda: torch.nn.functional.cross_entropy(model(images), torch.arange(2)))


@pytest.mark.parametrize("start", ["pissa", "pissa_niter_2", "olora"])
def test_lora_starts_from_a_decomposition_of_the_weights(start):
    from peft import LoraConfig, get_peft_model

    before = (base := llama())(TOKENS).logits
    model = get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=start))
    torch.testing.assert_close(model(input_ids=TOKENS).logits, before)


@pytest.mark.parametrize("kind", ["cholesky", "iterative", "interpolated"])
def test_a_gaussian_process(kind):
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x[:, 0] * 0, self.kernel(x))

    x, kernel = torch.linspace(0, 6, 60), gpytorch.kernels.RBFKernel()
    model = Model(x, x.sin(), gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.GridInterpolationKernel(kernel, 30, 1) if kind == "interpolated" else kernel
    model.likelihood.noise = 0.01
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    assert_learns(model, lambda: -evidence(model(x), x.sin()))
    with gpytorch.settings.max_cholesky_size(800 if kind == "cholesky" else 0), gpytorch.settings.fast_pred_var():
        posterior = model.eval()(places := torch.tensor([1.5, 4.0]))
        torch.testing.assert_close(posterior.mean, places.sin(), rtol=0, atol=0.02)
        assert 0 < posterior.variance.max() < 0.01


def test_diffusers():
    from diffusers import DDIMScheduler, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",), "block_out_channels": (8,)}
    unet, x = UNet2DModel(8, layers_per_block=1, norm_num_groups=2, **blocks), torch.randn(1, 3, 8, 8)
    assert_learns(unet, lambda: (unet(x, 5).sample - x).square().mean())
    unet.save_pretrained("unet")
    (scheduler := DDIMScheduler()).set_timesteps(2)
    both = [scheduler.step(each(x, 500).sample, 500, x) for each in (unet, UNet2DModel.from_pretrained("unet"))]
    assert torch.equal(both[0].prev_sample, both[1].prev_sample)


def test_lightning_with_torchmetrics():
    import lightning
    import torchmetrics
    from lightning.fabric.plugins.environments import LightningEnvironment

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.accuracy = torch.nn.Linear(2, 2), torchmetrics.Accuracy("multiclass", num_classes=2)

        def training_step(self, batch, _):
            self.log("accuracy", self.accuracy(scores := self.net(batch[0]), batch[1]))
            return torch.nn.functional.cross_entropy(scores, batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1.0)

    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.eye(2), torch.arange(2)), 2)
    trainer = lightning.Trainer(max_epochs=8, accelerator="cpu", logger=False, plugins=[LightningEnvironment()])
    trainer.fit(model := Classifier(), data)
    loaded = Classifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert trainer.callback_metrics["accuracy"] == 1 and torch.equal(loaded.net.weight, model.net.weight)


def test_an_agent_is_saved_under_pytorchs_names():
    import zipfile

    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, policy_kwargs={"activation_fn": torch.nn.ReLU})
    agent.learn(64).save("agent")
    pairs = zip(PPO.load("agent").policy.parameters(), agent.policy.parameters(), strict=True)
    assert all(itertools.starmap(torch.equal, pairs))
    assert b"torch.nn.modules.activation.ReLU" in zipfile.ZipFile("agent.zip").read("data")


def test_a_graph_convolution():
    from torch_geometric.nn import GCNConv

    layer, x = GCNConv(3, 2), torch.randn(2, 3)
    mean = layer.lin(x).mean(0).expand(2, 2)
    torch.testing.assert_close(layer(x, torch.tensor([[0, 1], [1, 0]])), mean)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_a_csr_matrix_stands_for_a_list_of_edges(name):
    from torch_geometric import nn, utils

    edges = utils.coalesce(utils.remove_self_loops(torch.randint(9, (2, 30)))[0])
    layer, x = getattr(nn, name)(3, 2), torch.randn(9, 3, requires_grad=True)
    results = []
    for graph in (edges, utils.to_torch_csr_tensor(edges.flip(0), size=9)):
        output = layer(x, graph)
        results.append([output, *torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results)
