"""Finding the schema: the columns' roles, the features' kinds and the action's parts."""
