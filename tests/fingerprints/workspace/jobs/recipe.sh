serve "recipe.yaml:override_$SIZE"
