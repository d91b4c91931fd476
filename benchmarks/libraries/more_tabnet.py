"""TabNet: fitting a table with a categorical column, explaining it, saving and loading."""

import json

import numpy as np
import torch
from pytorch_tabnet.tab_model import TabNetClassifier

random = np.random.default_rng(0)
x = random.normal(size=(128, 6)).astype("float32")
x[:, 5] = random.integers(3, size=128)
y = (x[:, 0] + x[:, 1] > 0).astype(int)
model = TabNetClassifier(cat_idxs=[5], cat_dims=[3], cat_emb_dim=2, optimizer_fn=torch.optim.SGD, verbose=0)
model.fit(x, y, eval_set=[(x, y)], max_epochs=2, batch_size=64, virtual_batch_size=32)
loaded = TabNetClassifier()
loaded.load_model(model.save_model("model"))
result = {
    "losses": model.history["loss"],
    "importances": model.feature_importances_.tolist(),
    "probabilities": loaded.predict_proba(x[:4]).tolist(),
}
print(json.dumps(result))
