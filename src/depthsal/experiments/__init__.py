"""Benchmarks and ablation studies, which run models and evaluate their predictions."""
