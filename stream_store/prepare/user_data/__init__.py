"""The user's own data: images, tables, Hugging Face datasets, ready features and own sources."""
