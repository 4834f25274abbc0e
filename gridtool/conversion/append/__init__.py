"""`--append`: extend a store along one dimension."""
