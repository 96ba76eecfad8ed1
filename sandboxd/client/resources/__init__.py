"""The API's methods, as one mixin for each topic. The clients and the sandbox handles combine them."""
