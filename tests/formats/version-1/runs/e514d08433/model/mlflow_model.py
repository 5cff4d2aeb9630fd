from mlflow.models import set_model

from terratrain.models.pyfunc import TerratrainModel

set_model(TerratrainModel())
