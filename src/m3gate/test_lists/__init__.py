"""TensorRT-LLM's waiver files and test lists."""
