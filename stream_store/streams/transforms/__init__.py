"""What makes a task differ from its feature set. A file each; `Transform.then` composes them."""
