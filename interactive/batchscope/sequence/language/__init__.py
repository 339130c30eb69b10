"""Language models: plain text, the networks, chat fine-tuning, generation and the task."""
