# @package _global_
# Earth System Data Cube 3.0.2, in the copy that is chunked for time series.
data:
  source: https://s3.bgc-jena.mpg.de:9000/esdl-esdc-v3.0.2/esdc-8d-0.25deg-256x128x128-3.0.2.zarr
  target: kndvi
  variables: [air_temperature_2m, precipitation_era5, radiation_era5, evaporation]
  period: ["2000-03", "2021"] # kndvi starts then
  drop_interpolated: true # a filled value holds the next real one
