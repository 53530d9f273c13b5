# Makes this directory an Ape project, so that `ape run deploy` finds scripts/.
name: skillauditor-deploy
