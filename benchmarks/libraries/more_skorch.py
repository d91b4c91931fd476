"""skorch: a network in a scikit-learn pipeline, with callbacks and pickling."""

import json
import pickle

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier, callbacks
from torch import nn

torch.manual_seed(0)
x = np.random.default_rng(0).normal(size=(80, 5)).astype("float32")
net = NeuralNetClassifier(
    nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(-1)),
    max_epochs=3,
    lr=0.3,
    batch_size=16,
    callbacks=[callbacks.LRScheduler("StepLR", step_size=2), callbacks.GradientNormClipping(1.0)],
    verbose=0,
)
pipeline = pickle.loads(pickle.dumps(make_pipeline(StandardScaler(), net).fit(x, x[:, :3].argmax(1))))
print(json.dumps({"losses": net.history[:, "valid_loss"], "probabilities": pipeline.predict_proba(x[:3]).tolist()}))
