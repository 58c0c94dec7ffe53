"""`check=True`: compares each call with the unrewritten graph, and finds the rule, kernel or op at fault."""
