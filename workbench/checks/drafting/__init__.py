"""What `wb new` works out: what each changed model needs, and the code of the steps."""
