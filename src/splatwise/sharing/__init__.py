"""A model as a web page that needs nothing installed."""
