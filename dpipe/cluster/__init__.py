"""Starting workers, giving them tasks, and the plan of their memory and disk."""
