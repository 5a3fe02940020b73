"""The torch code behind the built-in encoders. It is imported only when one is loaded."""
