"""A fitted AutoLabeler as tensors and predictors. It is what is stored, and it trains nothing.

Each module uses the ones before it: views, inputs, predictors, ensemble, model, student,
onnx_graph, checks.
"""
