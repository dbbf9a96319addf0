"""What an arm runs on: the engine, the kernel wheels and the model."""
